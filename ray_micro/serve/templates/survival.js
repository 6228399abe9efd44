// The parts of the page that depend on the task, as in classification.js.
const formatHorizon = (model) => `by time ${formatNumber(model.horizon)}`;

const task = {
  metricName: "Concordance",
  formatMetric: (value) => value.toFixed(3),

  describeModel: (model) => ({
    "Risk score": "The log hazard ratio against an average training sample. Higher is worse.",
    "Risk groups": "Low, intermediate and high: the thirds of the training samples",
    "Event probability": `Of the event ${formatHorizon(model)}, in the unit of the training data's follow-up${model.time_column ? ` (${model.time_column})` : ""}`,
  }),

  formatPrediction: ({ risk_group: group }) => (group ? `${group} risk` : "No risk group"),

  listOutputs: ({ risk_score: score, event_probability: probability }) => [
    [score.toFixed(2), " risk score"],
    probability === null
      ? ["", "No event probability: it is not calibrated for this sample."]
      : [formatPercent(probability), ` event probability ${formatHorizon(model)}`],
  ],

  getOutputCells: (model, prediction) => ({ ...selectKeys(prediction, [...model.output_columns, "status", "reason"]), horizon: model.horizon }),

  summarizePredictions: (model, predictions) => ["low", "intermediate", "high", null].flatMap((group) =>
    summarizeGroup(group ? `at ${group} risk` : "with only a risk score", predictions.filter(({ risk_group }) => risk_group === group))),
};
