# A linear model of gene expression, written by `ray-micro export`. It needs only base R.
#
#   Rscript predict.R VALUES.tsv [--scale ct | --scale expression] > predictions.tsv
#
# VALUES.tsv is tab-separated, with a row for each gene and a column for each sample. With
# `--scale ct` it holds qPCR Ct values. Repeated ids are averaged. The model is at the end.
#
# As `ray-micro predict` does, the script imputes missing values, excludes outliers, and refuses a
# sample with too few genes. It reports these, and samples that are unlike the training samples, on
# standard error. It has no status column, and lacks these checks: a class that was not in
# training, an uncertain call, a call that depends on one value, a low sequencing depth, and
# inverted values other than raw Ct. It matches genes only by id or current symbol.
# For research use only.

NON_DETECT <- 999
MIN_RAW_CT_MEDIAN <- 15
MAX_RAW_CT <- 50
MAX_CT <- 100
MAX_LOG2_VALUE <- 40
FORMULA_PATTERN <- "'*\\s*(?![+-]\\d+(\\.\\d*)?$)[=+@-]."

report_error <- function(...) {
  writeLines(paste0("error: ", ...), stderr())
  quit(status = 2)
}
report_note <- function(...) cat("note: ", ..., "\n", sep = "", file = stderr())
format_list <- function(ids) paste(c(head(ids, 5), if (length(ids) > 5) "..."), collapse = ", ")
make_positive <- function(x) if (isTRUE(x > 0)) x else 1

# ray-micro stores values in single precision.
round_to_single <- function(x) {
  is_missing <- is.na(x)
  x[] <- readBin(writeBin(as.double(x), raw(), size = 4), "double", length(x), size = 4)
  replace(x, is_missing, NA)
}

# Input ---------------------------------------------------------------------------------------

# Return the cells of `path` as a matrix of text, with genes in rows.
read_cells <- function(path) {
  if (!file_test("-f", path)) report_error("there is no file ", path, ".")
  lines <- readLines(path, warn = FALSE, skipNul = TRUE)
  if (!all(validUTF8(lines))) lines <- iconv(lines, "CP1252", "UTF-8", sub = "")
  # From here on text is UTF-8 bytes, whatever the user's locale.
  Sys.setlocale("LC_CTYPE", "C")
  Encoding(lines) <- "unknown"
  lines <- sub("^(\357\273\277|\303\277\303\276)", "", lines)  # a byte-order mark
  is_comment <- cumsum(!startsWith(lines, "# ")) == 0
  rows <- strsplit(paste0(lines, "\t")[grepl('[^\t "]', lines) & !is_comment], "\t", fixed = TRUE)
  widths <- vapply(rows, function(row) max(which(nzchar(trimws(row)))), 1)
  if (sum(lengths(rows) > 1) < 2 || max(widths) < 2) {
    report_error(path, " is not a tab-separated table with a header. Save it as TSV.")
  }
  # Titles precede the header. R writes no name for the column of ids, so one sample is one cell.
  first <- match(TRUE, widths > 1)
  if (first > 1 && max(widths) == 2 && grepl("^[-0-9.]+$", rows[[first]][2])) first <- first - 1
  rows <- rows[first:length(rows)]
  if (length(rows[[1]]) < max(widths)) rows[[1]] <- c("", rows[[1]])
  is_short <- lengths(rows) < max(widths)
  if (any(is_short)) report_error("the row ", rows[is_short][[1]][1], " has too few cells.")
  cells <- trimws(t(vapply(rows, head, character(max(widths)), max(widths))))
  is_quoted <- grepl('^".*"$', cells)
  cells[is_quoted] <- trimws(gsub('""', '"', sub('^"(.*)"$', "\\1", cells[is_quoted])))
  cells[] <- sub(paste0("^'(?=", FORMULA_PATTERN, ")"), "", cells, perl = TRUE)
  cells <- cells[, colSums(cells != "") > 0, drop = FALSE]
  count_genes <- function(ids) sum(ids %in% setdiff(c(model$genes, model$symbols), ""))
  if (count_genes(cells[1, -1]) > count_genes(cells[-1, 1])) cells <- t(cells)
  if (any(cells[1, -1] == "")) report_error("a sample has no name. Name every column.")
  matrix(cells[-1, -1], nrow(cells) - 1, dimnames = list(cells[-1, 1], cells[1, -1]))
}

parse_values <- function(cells) {
  values <- suppressWarnings(array(as.numeric(cells), dim(cells), dimnames(cells)))
  values[grepl(model$non_detect_pattern, cells, perl = TRUE)] <- NON_DETECT
  is_missing <- tolower(cells) %in% c("", "na", "nan", "null", "#n/a", "<na>", "?")
  invalid <- which(!is.finite(values) & !is_missing, arr.ind = TRUE)
  if (nrow(invalid)) {
    report_error("the value of ", rownames(cells)[invalid[1, 1]], " in column ",
      colnames(cells)[invalid[1, 2]], " is not a finite number with a decimal point.")
  }
  round_to_single(values)
}

# Return "ct" for raw Ct values, "delta_ct" for lower ones, and "" for linear values.
infer_ct_scale <- function(values) {
  measured <- values[!is.na(values) & !values %in% c(NON_DETECT, 0, -1)]
  if (any(abs(measured) > MAX_CT)) return("")
  if (isTRUE(median(measured) <= MIN_RAW_CT_MEDIAN)) "delta_ct" else "ct"
}

# Return the default of --scale, or stop if the values have the wrong sign under one of its choices.
infer_scale <- function(values) {
  scale <- infer_ct_scale(values)
  if (scale == "ct" && model$ct_scale != "") return("ct")
  is_raw_ct <- scale == "ct" && any(values > 0 & values <= MAX_RAW_CT, na.rm = TRUE) &&
    !any(values > MAX_RAW_CT & values != NON_DETECT, na.rm = TRUE)
  if (is_raw_ct && !model$has_ct_range || scale == "delta_ct" && model$ct_scale == scale) {
    report_error("these may be Ct values, which fall as expression rises. Add --scale ct if they ",
      "are, or else --scale expression.")
  }
  "expression"
}

# Convert Ct values to log2 expression. A gene without a detected well is at the cycle limit.
convert_ct_values <- function(ct) {
  ids <- colnames(ct)
  is_control <- grepl(model$control_pattern, gsub("[[:punct:] ]", "", tolower(ids)), perl = TRUE)
  if (any(is_control)) report_note("Excluded as control wells: ", format_list(ids[is_control]))
  ct <- ct[, !is_control, drop = FALSE]
  scale <- infer_ct_scale(ct)
  if (scale == "") report_error("these are not Ct values: some exceed ", MAX_CT, ".")
  codes <- c(NON_DETECT, if (scale == "ct") c(0, -1))
  origin <- model$ct_origins[[if (model$ct_scale == "") scale else model$ct_scale]]
  convert_sample <- function(sample) {
    wells <- ct[, colnames(ct) == sample, drop = FALSE]
    detected <- replace(wells, wells %in% codes, NA)
    limit <- max(origin, detected, na.rm = TRUE)
    if (limit %% 1 == 0) detected[detected %in% limit] <- NA
    means <- average_rows(detected)
    origin - replace(means, is.na(means) & !is.na(average_rows(wells)), limit)
  }
  bind_samples(unique(colnames(ct)), convert_sample)
}

bind_samples <- function(ids, get_sample) {
  if (!length(ids)) report_error("there are no samples.")
  round_to_single(do.call(cbind, sapply(ids, get_sample, simplify = FALSE)))
}

# Return the mean of the values of each distinct row name.
average_rows <- function(values) {
  sum_rows <- function(x) rowSums(rowsum(x, rownames(values), reorder = FALSE, na.rm = TRUE))
  sum_rows(values) / sum_rows(1 * !is.na(values))
}

# Return the expression values of the model's genes, with a column for each sample.
read_values <- function(path, scale) {
  cells <- read_cells(path)
  values <- parse_values(cells)
  if (scale == "auto") scale <- infer_scale(values)
  if (scale == "ct") {
    values <- convert_ct_values(values)
    if (model$requires_linear_values) values <- round_to_single(2^values)
  } else {
    values[is.na(suppressWarnings(as.numeric(cells)))] <- NA
    duplicates <- colnames(values)[duplicated(colnames(values))]
    if (length(duplicates)) report_error("these samples occur twice: ", format_list(duplicates))
    values <- bind_samples(colnames(values), function(id) average_rows(values[, id, drop = FALSE]))
  }
  rows <- match(model$genes, rownames(values))
  rows[is.na(rows)] <- match(model$symbols, rownames(values), incomparables = "")[is.na(rows)]
  absent_genes <- model$genes[intersect(tail(model$domains, 1)[[1]]$columns, which(is.na(rows)))]
  if (length(absent_genes)) {
    report_error("the file lacks ", length(absent_genes), " of the genes in coefficients.tsv: ",
      format_list(absent_genes), ". Use those ids, with NA for a missing value.")
  }
  values[rows, , drop = FALSE]
}

# Normalization -------------------------------------------------------------------------------
# A domain is the training platform, or a lab that the model was adapted to. `raw` holds the
# values of one sample for the domain's genes, and `x` the same after normalization.

is_likely_linear <- function(raw) {
  raw <- raw[!is.na(raw)]
  deviations <- raw - mean(raw)
  skewness <- mean(deviations^3) / make_positive(mean(deviations^2)^1.5)
  low <- min(raw)
  high <- max(raw)
  is_count <- low >= 0 && high > 1 && length(raw) >= 100 && all(raw %% 1 == 0)
  is_ratio <- low > 0 && (mean(raw) - 1)^2 < mean(deviations^2) && skewness > 1.5
  is_ratio || (is_count || high > MAX_LOG2_VALUE) && skewness > 1 ||
    low >= 0 && (high > 100 || high <= 1 && skewness > 5)
}

has_other_range <- function(raw, domain) {
  extremes <- range(raw, na.rm = TRUE)
  peaks <- domain$maximum_range
  extremes[2] > 2 * abs(peaks[2]) || extremes[2] < peaks[1] - abs(peaks[1]) / 2 ||
    if (extremes[1] < 0) domain$minimum_range[1] >= 0 else domain$minimum_range[2] < 0
}

# Return a panel's log2 values. Linear values are divided by their mean.
transform_panel <- function(raw, domain) {
  is_used <- domain$is_reference & !is.na(raw)
  is_linear <- sum(raw[is_used] > domain$linear_threshold) >= min(sum(is_used), 2)
  if (!is_linear && domain$pseudocount == 0) return(raw)
  linear <- if (is_linear) pmax(raw, 0) else 2^pmin(raw, MAX_LOG2_VALUE)
  log2(pmax(linear / make_positive(mean(linear[is_used])) + domain$pseudocount, 1e-4))
}

normalize_sample <- function(raw, domain) {
  is_used <- domain$is_reference & !is.na(raw)
  reference <- raw[is_used]
  # The statistics of an incomplete sample are corrected by those of its genes in training.
  expected <- list(size = 1, mean = 0, variance = 1)
  if (mean(is.na(raw[domain$is_reference])) > domain$max_uncorrected_fraction) {
    expected$size <- make_positive(mean(domain$abundance[is_used]))
    expected$mean <- mean(domain$mean[is_used])
    expected$variance <- mean(domain$mean[is_used]^2 + domain$sd[is_used]^2) - expected$mean^2
  }
  divisors <- switch(domain$log,
    fixed = domain$divisors,
    sample = make_positive(mean(pmax(reference, 0))) / expected$size,
    mixed = 20 * (is_likely_linear(reference) && mean(reference > MAX_LOG2_VALUE) >= 0.01),
    0
  )
  x <- ifelse(rep_len(divisors, length(raw)) > 0, log2(pmax(raw, 0) / divisors + 0.05), raw)
  if (domain$log == "panel") x <- transform_panel(raw, domain)
  if (domain$per_sample == "none") return(x)
  x <- x - mean(x[is_used])
  if (domain$per_sample == "standardise") {
    x <- x * sqrt(make_positive(expected$variance) / make_positive(mean(x[is_used]^2)))
  }
  x + expected$mean
}

# Return the normalized values of a sample that is not in the training unit.
convert_unit <- function(raw, domain) {
  if (domain$conversion == "ranks") {
    ranked <- order(raw, na.last = NA)
    quantiles <- domain$quantiles[!is.na(raw[domain$gene_order])]
    return(replace(raw, ranked, ave(quantiles, match(raw[ranked], raw[ranked]))))
  }
  switched <- if (domain$log == "sample") 2^pmin(raw, MAX_LOG2_VALUE) else log2(pmax(raw, 0) + 1)
  normalize_sample(if (domain$log == "panel") raw else switched, domain)
}

# Checks --------------------------------------------------------------------------------------

compute_excess <- function(x, domain) pmax(domain$low - x, x - domain$high)
find_out_of_range <- function(x, domain) !is.na(x) & compute_excess(x, domain) > domain$margin
compute_influence <- function(x, domain) {
  domain$importance * abs(x - domain$mean) / ifelse(domain$sd > 0, domain$sd, 1)
}

# Return `x` with NA for the few out-of-range values that could affect the scores.
mask_outliers <- function(x, domain) {
  is_outside <- find_out_of_range(x, domain)
  if (sum(is_outside) > domain$max_outlier_count) return(x)
  is_top <- domain$importance >= min(domain$importance[domain$top_genes])
  replace(x, is_outside & (is_top | compute_influence(x, domain) > 0.01), NA)
}

# Normalize `raw`, and again without any outliers that distort its other values.
normalize_without_outliers <- function(raw, domain) {
  x <- normalize_sample(raw, domain)
  for (pass in seq_len(3 * domain$depends_on_other_genes)) {
    is_outside <- find_out_of_range(x, domain) & domain$is_reference
    compute_fraction <- function(sizes) {
      sum(sizes[is_outside]) / make_positive(sum(sizes[domain$is_reference], na.rm = TRUE))
    }
    if (compute_fraction(x^2) + (domain$log == "sample") * compute_fraction(abs(raw)) <= 0.02) break
    is_largest <- is_outside & abs(x) >= 0.8 * max(abs(x[is_outside]))
    if (sum(is_largest) > domain$max_outlier_count) break
    raw[is_largest] <- NA
    x <- normalize_sample(raw, domain)
  }
  mask_outliers(x, domain)
}

# Return the error of reconstructing `x` from the principal components, divided by its limit.
compute_distance <- function(x, domain) {
  x <- x[domain$checked_genes]
  is_present <- !is.na(x)
  if (sum(is_present) < domain$min_checked_count) return(Inf)
  basis <- matrix(as.double(domain$basis), length(x))[is_present, , drop = FALSE]
  factors <- domain$factors[is_present]
  scaled <- x[is_present] * factors
  centered <- scaled - domain$center[is_present] * factors
  error <- sum((centered - basis %*% crossprod(basis, centered) / mean(is_present))^2)
  variation <- sum(scaled^2) - sum(scaled * factors)^2 / make_positive(sum(factors^2))
  max(error / c(sum(is_present), make_positive(variation)) / domain$error_limits)
}

assess_sample <- function(x, domain) {
  is_outside <- find_out_of_range(x, domain)
  is_in_range <- sum(is_outside) <= domain$max_outlier_count
  distance <- compute_distance(replace(x, is_outside & is_in_range, NA), domain)
  if (domain$conversion == "none" && length(x) >= 100) {  # the sample's level is not normalized
    shifts <- cbind(domain$low - x, x - domain$high) > domain$sd / 2
    is_in_range <- is_in_range && all(colSums(shifts, na.rm = TRUE) <= length(x) / 2)
  }
  list(domain = domain, x = x, distance = distance, is_familiar = is_in_range && distance <= 1)
}

# Return the sample `raw` on the scale of `domain`, with the cause if it cannot be scored there.
harmonize_sample <- function(domain, raw) {
  raw <- raw[domain$columns]
  result <- assess_sample(normalize_without_outliers(raw, domain), domain)
  checked <- replace(raw, is.na(result$x), NA)[domain$checked_genes]
  is_other_range <- !all(is.na(checked)) && has_other_range(checked, domain)
  is_other_scale <- is_other_range && is_likely_linear(checked) %in% domain$unseen_linearity
  uses_ranks <- domain$conversion == "ranks"
  is_converted <- FALSE
  if (is_other_scale && domain$conversion != "none" || uses_ranks && !result$is_familiar) {
    converted <- assess_sample(mask_outliers(convert_unit(raw, domain), domain), domain)
    is_converted <- is_other_scale || converted$distance < 0.9 * result$distance
    if (is_converted) result <- converted
  }
  if (uses_ranks && is_other_range) {  # only shared gene levels show that it is the same platform
    products <- (result$x * domain$mean - domain$mean^2 / 2)[domain$checked_genes]
    has_shared_levels <- domain$has_gene_levels && sum(products, na.rm = TRUE) > 0
    result$is_familiar <- result$is_familiar && has_shared_levels
  }
  cause <- if (is_other_scale && !is_converted) {
    paste("its scale differs from that of training, whose values were from",
      signif(domain$minimum_range[1], 3), "to", signif(domain$maximum_range[2], 3))
  } else if (sum(domain$importance[is.na(result$x)]) > domain$max_missing_importance) {
    "too many of its genes are missing or outliers"
  }
  c(result, is_converted = is_converted, cause = cause)
}

# Scores and outputs --------------------------------------------------------------------------

# The formula. A missing value is replaced by the gene's mean in training.
compute_scores <- function(x, domain) {
  domain$intercepts + drop(ifelse(is.na(x), domain$mean, x) %*% matrix(domain$weights, length(x)))
}

compute_probabilities <- function(scores) proportions(exp(scores - max(scores)))

# Return `x` without its most influential value, if that is extreme and alone decides the class.
mask_decisive_value <- function(x, domain) {
  gene <- domain$top_genes[which.max(compute_influence(x, domain)[domain$top_genes])]
  if (!isTRUE(compute_excess(x, domain)[gene] > domain$sd[gene] / 2)) return(x)
  reduced <- replace(x, gene, NA)
  scores <- compute_scores(reduced, domain) + model$threshold_shift
  is_same_call <- which.max(scores) == which.max(compute_scores(x, domain) + model$threshold_shift)
  if (is_same_call || max(compute_probabilities(scores)) < model$min_confidence) x else reduced
}

# Return the output cells of one sample, or NULL with a note if it is refused.
predict_sample <- function(raw, id) {
  if (length(unique(na.omit(raw))) < 1 + model$rejects_constant_values) {
    return(report_note(id, " is refused: its values are missing or constant."))
  }
  candidates <- lapply(model$domains, harmonize_sample, raw)
  get_field <- function(name) sapply(candidates, `[[`, name)
  is_familiar <- get_field("is_familiar")
  ranking <- order(!is_familiar, is_familiar & get_field("is_converted"), get_field("distance"))
  nearest <- candidates[[ranking[1]]]
  if (!is.null(nearest$cause)) return(report_note(id, " is refused: ", nearest$cause, "."))
  domain <- nearest$domain
  x <- nearest$x
  if (!nearest$is_familiar) {
    report_note(id, " is unlike the training samples: its result may be unreliable.")
  } else if (model$task == "classification") {
    x <- mask_decisive_value(x, domain)
  }
  imputed_genes <- model$genes[domain$columns][is.na(x)]
  if (anyNA(x)) report_note(id, " has missing values or outliers: ", format_list(imputed_genes))
  format_outputs(compute_scores(x, domain), domain, nearest$is_familiar)
}

format_numbers <- function(x) ifelse(is.na(x), "", sprintf("%.9g", x))

# Intervals, risk groups and event probabilities are calibrated for familiar samples only.
format_outputs <- function(scores, domain, is_familiar) {
  if (model$task == "classification") {
    call <- model$classes[which.max(scores + model$threshold_shift)]
    return(c(call, format_numbers(compute_probabilities(scores + model$log_prior))))
  }
  calibrated <- if (!is_familiar) {
    c("", "")
  } else if (model$task == "regression") {
    format_numbers(scores + domain$interval_offsets)
  } else {
    risks <- -expm1(-exp(scores) * domain$baseline_hazards)
    group <- model$risk_groups[sum(scores > model$cutoffs) + 1]
    c(group, format_numbers(sum(risks * domain$cohort_fractions)))
  }
  c(format_numbers(scores), calibrated)
}

# Return a sample id as a TSV cell that no spreadsheet evaluates.
format_id <- function(id) {
  id <- gsub("[\001-\037\177]", " ", id)
  id <- sub(paste0("^(?=", FORMULA_PATTERN, ")"), "'", id, perl = TRUE)
  if (grepl('"', id)) paste0('"', gsub('"', '""', id), '"') else id
}

main <- function(arguments) {
  arguments <- unlist(strsplit(sub("^--scale=", "--scale\n", arguments), "\n"))
  position <- match("--scale", arguments)
  scale <- if (is.na(position)) "auto" else tolower(arguments[position + 1])
  path <- if (is.na(position)) arguments else arguments[-(position + 0:1)]
  if (length(path) != 1 || !scale %in% c("auto", "ct", "expression")) {
    report_error("usage: Rscript predict.R VALUES.tsv [--scale ct | --scale expression]")
  }
  values <- read_values(path, scale)
  for (text in model$warnings) report_note(text)
  results <- lapply(colnames(values), function(id) predict_sample(values[, id], id))
  if (!any(lengths(results))) report_error("every sample is refused.")
  results[!lengths(results)] <- list(character(length(model$header) - 1))
  rows <- c(list(model$header), Map(c, lapply(colnames(values), format_id), results))
  writeLines(vapply(rows, paste, "", collapse = "\t"))
}

# The model -----------------------------------------------------------------------------------

model <- list()

main(commandArgs(trailingOnly = TRUE))
