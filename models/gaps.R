# Rscript gaps.R METHOD DRAWS SEED IN OUT: completed copies of a CSV, one under another.
given <- commandArgs(trailingOnly = TRUE)
set.seed(as.integer(given[3]))
table <- read.csv(given[4])
if (given[1] == "missForest") {
  done <- missForest::missForest(table)$ximp
} else {
  drawn <- mice::mice(table, as.integer(given[2]), given[1], printFlag = FALSE,
                      remove.collinear = FALSE)
  done <- mice::complete(drawn, "long")[names(table)]
}
write.csv(done, given[5], row.names = FALSE)
