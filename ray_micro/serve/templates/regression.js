// The parts of the page that depend on the task, as in classification.js.
const task = {
  metricName: "R²",
  formatMetric: (value) => value.toFixed(3),
  describeModel: (model) => ({ Predicts: model.label }),
  formatPrediction: ({ predicted }) => formatNumber(predicted),

  listOutputs({ low, high }) {
    if (low === null) return [["", "No prediction interval: it is not calibrated for this sample."]];
    return [[`${formatNumber(low)} to ${formatNumber(high)}`, " (90% prediction interval)"]];
  },

  getOutputCells: (model, prediction) => selectKeys(prediction, model.output_columns),
  summarizePredictions: (model, predictions) => summarizeGroup("predicted", predictions),
};
