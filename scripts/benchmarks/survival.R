# 10 x 5 nested ridge Cox regression on all cores, and a final fit. Prints the mean concordance.
# Usage: Rscript survival.R MATRIX SAMPLES
suppressPackageStartupMessages(library(glmnet))
paths <- commandArgs(trailingOnly = TRUE)
samples <- read.delim(paths[2])
x <- t(as.matrix(read.delim(paths[1], row.names = 1, check.names = FALSE)))[samples$sample, ]
x <- t(scale(t(if (max(x) > 100) log2(x + 1) else x)))
y <- cbind(time = pmax(samples$time, 0.5), status = samples$event)

assign_stratified_folds <- function(y, fold_count) {
  folds <- integer(nrow(y))
  folds[order(y[, "status"], y[, "time"])] <- rep_len(seq_len(fold_count), nrow(y))
  folds
}
fit_ridge <- function(rows) {
  folds <- assign_stratified_folds(y[rows, ], 5)
  cv.glmnet(x[rows, ], y[rows, ], family = "cox", alpha = 0, nlambda = 20, foldid = folds)
}

outer_folds <- assign_stratified_folds(y, 10)
# Fold 0 holds no sample out, so it is the final fit.
concordances <- parallel::mclapply(0:10, function(fold) {
  model <- fit_ridge(outer_folds != fold)
  test <- outer_folds == fold
  if (fold > 0) Cindex(predict(model, x[test, ], s = "lambda.min"), y[test, ])
}, mc.cores = parallel::detectCores())
cat(mean(unlist(concordances)), "\n")
