// The parts of the page that depend on the task. page.js calls the methods of `task`.
const task = {
  metricName: "Balanced accuracy",
  formatMetric: (value) => formatPercent(value),

  // Returns the model card's entries, by label. Falsy values are omitted.
  describeModel(model) {
    const { decision } = model;
    const point = model.cross_validation?.operating_point;
    const population = model.estimate?.population === "pooled" ? "" : ", with all training samples pooled";
    const formatRate = (name) => point && `${formatEstimate(point[name], point[`${name}_interval`])} for ${decision.positive}${population}`;
    return {
      Classes: createElement("ul", model.classes.map((name) => createElement("li", String(name))), "inline"),
      Threshold: decision && `${decision.positive} is called at a probability of at least ${formatPercent(decision.threshold)}${formatRivalNote(model)}`,
      Sensitivity: decision && formatRate("sensitivity"),
      Specificity: decision && formatRate("specificity"),
      Probabilities: decision?.prevalence
        ? `For a prevalence of ${formatPercent(decision.prevalence)} ${decision.positive}`
        : "For equal class priors",
    };
  },

  // This and `listOutputs` are called only for a sample that has a prediction.
  formatPrediction: ({ predicted }) => String(predicted),

  // Returns [bold text, plain text] pairs, in descending order of probability.
  listOutputs({ predicted, probabilities }) {
    const entries = Object.entries(probabilities).sort((a, b) => b[1] - a[1]);
    const items = entries.map(([className, probability]) => [probability.toFixed(3), ` ${className}`]);
    if (!model.decision) return items;
    const { positive, threshold } = model.decision;
    const comparison = predicted === positive ? "reaches" : "is below";
    return [...items, ["", `${positive} ${comparison} its threshold of ${Number(threshold.toPrecision(3))}${formatRivalNote(model)}.`]];
  },

  // Returns the task's cells of the saved table, by column name. page.js fills in the nulls.
  getOutputCells: ({ classes, decision, output_columns: columns }, { predicted, probabilities }) => ({
    predicted,
    status: null,
    reason: null,
    ...Object.fromEntries(columns.map((column, index) => [column, probabilities?.[classes[index]]])),
    ...(decision && { positive: decision.positive, threshold: decision.threshold }),
  }),

  // Returns one phrase for each called class, with its counts by status.
  summarizePredictions: (model, predictions) => model.classes.flatMap((className) =>
    summarizeGroup(`called ${className}`, predictions.filter(({ predicted }) => predicted === className))),
};

const formatRivalNote = ({ classes }) => (classes.length > 2 ? ", counting only it and the likeliest other class" : "");
