"""A trained model: the single prediction path for Python, the command line and HTTP."""

from __future__ import annotations  # so that signatures can be shown without loading pandas

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from hashlib import sha256
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ray_micro import storage
from ray_micro.arrays import Bools, Floats
from ray_micro.errors import InputError
from ray_micro.expression import ArrayMatrix, Expression, Preparation
from ray_micro.genes.catalogue import IdentifierResolver
from ray_micro.inputs import generate_ids, take_genes, to_expression, to_ids, to_table
from ray_micro.messages import Message, format_truncated_list
from ray_micro.methods.classifiers.portable import PortableClassifier
from ray_micro.model.adaptation import check_overlap, fit_adapted_domain, read_reference_target
from ray_micro.model.archive import encode_archive
from ray_micro.model.domain.domain_model import DomainModel
from ray_micro.model.explanation import Explanation, explain_sample
from ray_micro.model.gene_match import GeneMatch, MatchedInput, check_input_shape
from ray_micro.model.inference import InferencePipeline, InferenceResult
from ray_micro.model.metadata import ModelMetadata
from ray_micro.model.predictions import Predictions
from ray_micro.model.sample_hashes import SAMPLE_ROLES, SampleHashes, SampleRole
from ray_micro.model.stages.context import InferenceContext
from ray_micro.model.stages.ct_levels import compute_level_shifts
from ray_micro.model.stages.status import SampleStatus
from ray_micro.tasks.base import Task
from ray_micro.tasks.classification import ClassificationTask, ClassProbabilities, as_classification
from ray_micro.tasks.scalar import ScalarTask, TargetSpec
from ray_micro.tasks.threshold import DecisionThreshold

if TYPE_CHECKING:
    import pandas as pd

GENE_MATCH_CACHE_SIZE = 8
FINGERPRINT_DIGITS = 12
MIN_SAVED_CLASS_PATIENTS = 3  # as ``train`` requires


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """An immutable trained model, as `load_model` returns it.

    Attributes
    ----------
    genes
        The input gene ids. An array without ids has these columns, or the training matrix's.
    task
        The kind of target, with the fitted rule that converts scores to outputs.
    domains
        One for each platform that it was trained on or adapted to. The nearest scores a sample.
    portable
        The classifier for samples that are distant from every domain, if there is one.
    uncertain_below
        The top probability below which a prediction is ``uncertain``.
    metadata
        The method, settings, seed, versions and cross-validated metrics.
    preparation
        How the training files were read.
    sample_hashes
        By which validation recognizes the training and reference samples.
    """

    genes: list[str]
    task: Task
    domains: tuple[DomainModel, ...]
    portable: PortableClassifier | None
    uncertain_below: float
    metadata: ModelMetadata
    preparation: Preparation = field(default_factory=Preparation)
    sample_hashes: tuple[SampleHashes, ...] = ()

    @property
    def classes(self) -> list[Any]:
        """The classes. It is empty for a numeric or survival target."""
        return self.task.classes if isinstance(self.task, ClassificationTask) else []

    @property
    def decision(self) -> DecisionThreshold | None:
        """The decision threshold and prevalence, if any were specified."""
        return self.task.threshold if isinstance(self.task, ClassificationTask) else None

    def classify(
        self,
        X: Any,
        *,
        genes: Iterable[Any] | None = None,
        samples: Iterable[Any] | None = None,
        explain: bool = False,
    ) -> Predictions:
        """Predict each sample independently, with a status and a reason.

        Parameters
        ----------
        X
            Samples by genes: an array, a sparse matrix, a DataFrame, an AnnData or an `Expression`.
            NaN is missing.
        genes, samples
            The ids of its columns and rows, which override any that it has. Genes are matched
            by id.
        explain
            Also return, as ``why``, the genes that contribute most to each prediction.
        """
        matched = self._match_input(X, genes, samples)
        context = self._create_context(matched)
        score_blocks: list[Floats] = [np.empty((0, self.task.score_count))]
        statuses: list[SampleStatus] = []
        explanations: list[Explanation | None] = []
        domain_indices = []
        is_transferred = []
        for result in self._run_inference(matched, context):
            score_blocks.append(result.scores)
            statuses += result.statuses
            domain_indices += [
                scored.sample.domain_index
                if scored
                and scored.sample.is_in_distribution
                and not scored.sample.missingness.exceeds_limit
                else -1
                for scored in result.scored_samples
            ]
            is_transferred += [scored and scored.is_transferred for scored in result.scored_samples]
            if explain:
                explanations += [
                    explain_sample(scored, context, self.genes)[0] if scored else None
                    for scored in result.scored_samples
                ]
        scores = np.concatenate(score_blocks)
        columns = {}
        if isinstance(self.task, ScalarTask):
            columns = self.task.compute_columns(scores[:, 0], np.array(domain_indices, int))
            outputs = ClassProbabilities(*[scores[:, :0]] * 3)
            calls = columns[self.task.score_column].tolist()
        else:
            outputs = self.task.compute_outputs(scores)
            calls = [self.classes[index] for index in outputs.decision_probabilities.argmax(axis=1)]
        return Predictions(
            samples=matched.sample_ids,
            predicted=[
                None if entry.status == "refused" else call
                for call, entry in zip(calls, statuses, strict=True)
            ],
            status=[entry.status for entry in statuses],
            reason=[entry.reason for entry in statuses],
            probabilities=outputs.probabilities,
            classes=self.classes,
            balanced_probabilities=outputs.balanced_probabilities,
            decision_probabilities=outputs.decision_probabilities,
            notes=(*(matched.match.notes if matched.match else ()), *self.training_warnings),
            why=explanations if explain else None,
            columns=columns,
            domain_names=[
                None if index < 0 or transferred else self.domains[index].name
                for index, transferred in zip(domain_indices, is_transferred, strict=True)
            ],
        )

    def contributions(self, X: Any) -> pd.DataFrame:
        """Return each gene's contribution to the log odds of each prediction for `X`.

        The log odds are against the runner-up class. With the last column, ``(baseline)``, a row
        sums to them or, without classes, to the score. The row of a refused sample is NaN.
        """
        import pandas as pd

        matched = self._match_input(X)
        context = self._create_context(matched)
        rows = []
        for result in self._run_inference(matched, context):
            for scored in result.scored_samples:
                if scored is None:
                    rows.append(np.full(len(self.genes) + 1, np.nan))
                else:
                    explanation, contributions = explain_sample(scored, context, self.genes)
                    rows.append(np.append(contributions, explanation.baseline))
        index = pd.Index(matched.sample_ids, name="sample")
        return pd.DataFrame(rows, index, [*self.genes, "(baseline)"])

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class, number or risk score of each row of `X`.

        A refused sample gets None or NaN, and a warning. If all are refused, it raises an error.
        """
        return self.classify(X).check_refusals().calls

    def predict_proba(self, X: Any) -> Floats:
        """Return shape (n_samples, n_classes). A refused sample gets NaN, as in `predict`."""
        as_classification(self.task, "`predict_proba`")
        return self.classify(X).check_refusals().probabilities

    def adapt(
        self,
        X: Any,
        y: Any = None,
        *,
        mixed: bool = False,
        target: Any = None,
        time: Any = None,
        event: Any = None,
    ) -> Model:
        """Return a new model with an added domain, for the lab of these reference samples.

        Parameters
        ----------
        X
            The lab's samples by genes, with ids as for `classify`.
        y
            Their classes, or the name of an `Expression` annotation. A few of each class suffice.
        mixed
            Instead of `y`, assert that the samples include every class, or that their outcomes are
            distributed as in training.
        target, time, event
            Instead of `y`, their numeric or survival outcomes, as for `train`. By default, the
            annotations that training used.
        """
        spec = TargetSpec(target, time, event)
        has_labels = y is not None or bool(spec.specified_options)
        if has_labels == mixed and (mixed or self.classes):
            raise InputError(
                "Provide the reference samples' labels or outcomes, or else use `mixed` to state "
                "that they include every class. One of the two is required, and not both.",
                code="labels_or_mixed_required",
            )
        labels = None if mixed else read_reference_target(self.task, to_expression(X), y, spec)
        matched = self._match_input(X)
        context = self._create_context(matched)
        raw_values = matched.read_values()
        domain, task, record = fit_adapted_domain(context, raw_values, labels, matched.sample_ids)
        for hashes in self.sample_hashes:
            check_overlap(hashes, raw_values)
        genes = domain.columns[domain.checked_genes]
        hashes = SampleHashes.fit("reference", raw_values[:, genes], genes)
        return replace(
            self,
            task=task,
            domains=(*self.domains, domain),
            metadata=replace(self.metadata, adapted=(*self.metadata.adapted, record)),
            sample_hashes=(*self.sample_hashes, hashes),
        )

    def harmonize_ct_values(self, data: Expression) -> Expression:
        """Put `data` on the model's scale if it was read from Ct values. `classify` does so too."""
        if not (data.preparation.ct_scale and (self.portable or self.requires_linear_values)):
            return data
        data = replace(data, preparation=replace(data.preparation, ct_scale=None))
        if self.requires_linear_values:
            return replace(data, matrix=ArrayMatrix(np.exp2(data.values)))
        # The level decides between a domain's scores and those of the portable classifier.
        blocks = self._match_input(data).read_blocks(len(self.genes))
        shifts = np.concatenate([compute_level_shifts(block, self.domains) for block in blocks])
        return replace(data, matrix=ArrayMatrix(data.values + shifts[:, None]))

    def find_fitted_samples(self, X: Any) -> dict[SampleRole, Bools]:
        """Return the masks of the rows of `X` that were ``training`` and ``reference`` samples."""
        matched = self._match_input(X)
        masks = {role: np.zeros(len(matched.sample_ids), bool) for role in SAMPLE_ROLES}
        start = 0
        for block in matched.read_blocks(len(self.genes)):
            for hashes in self.sample_hashes:
                masks[hashes.role][start : start + len(block)] |= hashes.find_matches(block)
            start += len(block)
        return masks

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model file that `load_model`, ``predict`` and ``serve`` read.

        Parameters
        ----------
        path
            A path or a URI.
        overwrite
            Replace an existing file.
        """
        patient_count = self.metadata.min_class_patients or MIN_SAVED_CLASS_PATIENTS
        if patient_count < MIN_SAVED_CLASS_PATIENTS and not self.metadata.keeps_samples:
            raise InputError(
                t"Cannot save the model: the weights of a class of {patient_count} would reveal "
                t"its patients' values. Each class needs {MIN_SAVED_CLASS_PATIENTS} patients: "
                t"exclude smaller ones, or merge them with another class.",
                code="class_too_small",
            )
        storage.write_file(path, encode_archive(self), overwrite=overwrite)

    @cached_property
    def rejects_raw_ct(self) -> bool:
        """Whether it is a panel whose training values were outside the range of raw Ct values.

        A panel has too few genes to show by their correlation that a sample is inverted.
        """
        domain = self.domains[-1]
        return domain.preprocessor.normalization.log == "panel" and not domain.scale.has_ct_range

    @cached_property
    def requires_linear_values(self) -> bool:
        """Whether it is a panel of linear values that are too low to distinguish from logs."""
        return self.domains[0].preprocessor.normalization.linear_threshold < 0

    @property
    def importance(self) -> Floats:
        """Each gene's fraction of the score variation, averaged over the domains."""
        importance = np.zeros(len(self.genes))
        for domain in self.domains:
            importance[domain.columns] += domain.importance / len(self.domains)
        return importance

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes, in the order of the probability columns."""
        return np.array(self.classes)

    @cached_property
    def fingerprint(self) -> str:
        """The first 12 digits of the SHA-256 of its file, if saved without the training date."""
        undated_model = replace(self, metadata=replace(self.metadata, trained=None))
        return sha256(encode_archive(undated_model)).hexdigest()[:FINGERPRINT_DIGITS]

    @property
    def training_warnings(self) -> list[str]:
        """Warnings that apply to every prediction of this model."""
        is_unreliable = False
        if self.metadata.verdict:
            is_unreliable = self.metadata.verdict["tone"] == "bad"
        elif self.metadata.cross_validation:
            estimate = self.task.get_stored_estimate(self.metadata.cross_validation)
            is_unreliable = estimate.interval[0] <= estimate.baseline
        if not is_unreliable:
            return []
        text = "In training, this model was not shown to beat chance. Do not rely on its calls."
        return [Message(text, code="not_better_than_chance")]

    def describe(self) -> dict[str, Any]:
        """Return a JSON-serializable description for clients."""
        description = self.metadata.to_dict()
        if self.metadata.adapted:  # clients must not be able to identify the reference samples
            description["adapted"] = [
                {key: value for key, value in record.items() if key != "fingerprints"}
                for record in self.metadata.adapted
            ]
        return description | {
            "fingerprint": self.fingerprint,
            "decision": self.decision and self.decision.to_dict(self.classes),
            "pseudobulk": self.preparation.pseudobulk,
            "classes": self.classes,
            "uncertain_below": self.uncertain_below,
            "n_genes": len(self.genes),
            "genes": self.genes,
        }

    def __repr__(self) -> str:
        target = format_truncated_list(self.classes) or self.task.name
        return f"Model({self.metadata.method}: {target}; {len(self.genes)} genes)"

    def __getstate__(self) -> dict[str, Any]:
        """Omit the private caches, which cannot be pickled."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _match_genes(self) -> Callable[[tuple[str, ...]], GeneMatch]:
        match_genes = partial(GeneMatch.from_ids, self.genes, self.preparation.gene_map)
        return lru_cache(maxsize=GENE_MATCH_CACHE_SIZE)(match_genes)

    @cached_property
    def _get_gene_label(self) -> Callable[[int], str]:
        """Maps a gene index to its id and symbol. The symbol table is loaded on the first call."""
        get_resolver = cache(partial(IdentifierResolver.from_ids, self.genes))
        return cache(lambda index: get_resolver().format_labels([self.genes[index]])[0])

    def _match_input(
        self, X: Any, genes: Iterable[Any] | None = None, samples: Iterable[Any] | None = None
    ) -> MatchedInput:
        if isinstance(X, Expression):
            X = self.harmonize_ct_values(X)
        matrix, gene_ids, sample_ids = to_table(X)
        gene_ids = gene_ids if genes is None else to_ids(genes)
        sample_ids = sample_ids if samples is None else to_ids(samples)
        if gene_ids is None and self.metadata.training_columns:
            training_width, *columns = self.metadata.training_columns
            if matrix.shape[1] == training_width:
                matrix = take_genes(matrix, np.array(columns))
        check_input_shape(matrix, sample_ids, self.genes if gene_ids is None else gene_ids)
        match = None
        if gene_ids is not None and gene_ids != self.genes:
            match = self._match_genes(tuple(gene_ids))
        return MatchedInput(matrix, sample_ids or generate_ids(matrix.shape[0]), match)

    def _create_context(self, matched: MatchedInput) -> InferenceContext:
        return InferenceContext(
            domains=self.domains,
            portable=self.portable,
            task=self.task,
            min_confidence=self.uncertain_below,
            get_gene_label=self._get_gene_label,
            mismatch_cause=matched.match.mismatch_cause if matched.match else "",
        )

    def _run_inference(
        self, matched: MatchedInput, context: InferenceContext
    ) -> Iterator[InferenceResult]:
        return map(InferencePipeline(context).run, matched.read_blocks(len(self.genes)))
