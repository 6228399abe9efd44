# Writes the objects beside it: Rscript make.R, with R 4.2 and Bioconductor 3.16.
suppressMessages({library(Biobase); library(SummarizedExperiment); library(Matrix)})
counts <- matrix(c(1:11, NA), 4, dimnames = list(c("TP53", "MYC", "EGFR", "CD3E"), c("a", "b", "c")))
samples <- data.frame(
  label = factor(c("tumeur", "sain é", NA)), age = c(61.5, 40, NA), smoker = c(TRUE, FALSE, NA),
  row.names = colnames(counts)
)
saveRDS(counts, "matrix.rds")
saveRDS(t(counts) * 1, "transposed.rds", compress = "xz")
saveRDS(Matrix(counts, sparse = TRUE), "sparse.rds", compress = "bzip2")
saveRDS(as.data.frame(counts), "frame.rds", compress = FALSE)
saveRDS(data.frame(gene = rownames(counts), counts, row.names = NULL), "tibble.rds", version = 2)
saveRDS(samples, "samples.rds")
saveRDS(unname(counts), "unnamed.rds")
saveRDS(lm(age ~ 1, samples), "fit.rds")
saveRDS(ExpressionSet(counts, AnnotatedDataFrame(samples)), "eset.rds")
saveRDS(structure(list(counts = counts, samples = samples), class = "DGEList"), "dge.rds")
assays <- list(counts = counts, doubled = 2 * counts)
saveRDS(SummarizedExperiment(assays, colData = samples), "se.rds")
ranges <- GRanges("chr1", IRanges(1:4, width = 5, names = rownames(counts)))
saveRDS(SummarizedExperiment(lapply(assays, unname), rowRanges = ranges, colData = samples), "ranged.rds")
helper <- function(x) x
doubled <- 2 * counts
save(helper, samples, counts, doubled, file = "workspace.rda")
