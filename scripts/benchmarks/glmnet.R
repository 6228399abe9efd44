# Nested cross-validation of the elastic net on all cores, and a final fit. Prints the balanced error.
# Usage: Rscript glmnet.R MATRIX SAMPLES
suppressPackageStartupMessages(library(glmnet))
paths <- commandArgs(trailingOnly = TRUE)
samples <- data.table::fread(paths[2], colClasses = "character")
x <- t(as.matrix(data.table::fread(paths[1], header = TRUE), rownames = 1))[samples$sample, ]
if (max(x) > 100) x <- log2(pmax(x, 10))
y <- factor(samples$label)

assign_stratified_folds <- function(y, fold_count) {
  folds <- integer(length(y))
  folds[order(y, runif(length(y)))] <- rep_len(seq_len(fold_count), length(y))
  folds
}
fit_elastic_net <- function(rows) {
  cv.glmnet(
    x[rows, ], y[rows], alpha = 0.5, foldid = assign_stratified_folds(y[rows], 5),
    weights = as.vector(1 / table(y[rows])[y[rows]]),
    family = if (nlevels(y) == 2) "binomial" else "multinomial"
  )
}

set.seed(0)
outer_folds <- assign_stratified_folds(y, 10)
predictions <- parallel::mclapply(1:10, function(fold) {
  set.seed(fold)
  model <- fit_elastic_net(outer_folds != fold)
  predict(model, x[outer_folds == fold, ], s = "lambda.min", type = "class")
}, mc.cores = parallel::detectCores())
final_model <- fit_elastic_net(seq_along(y))
cat(100 * mean(tapply(unsplit(lapply(predictions, as.vector), outer_folds) != y, y, mean)), "\n")
