"""Report the patients that were found in several batches from their values, and were grouped."""

from collections.abc import Iterator

from ray_micro.messages import Message, format_truncated_list
from ray_micro.model_selection.evaluation import Evaluation
from ray_micro.study.finding import StudyFinding
from ray_micro.training.trainer import Trainer


def check_study(trainer: Trainer, evaluation: Evaluation) -> Iterator[StudyFinding]:
    """Yield ``shared_patients`` if a set of near-duplicates spans batches."""
    study = trainer.study
    if not study.batch:
        return
    batch_by_sample = dict(zip(study.data.samples, study.batch.values, strict=True))
    patients = [ids for ids in study.near_duplicates if len({batch_by_sample[i] for i in ids}) > 1]
    if patient_count := len(patients):
        batches = sorted({batch_by_sample[sample] for ids in patients for sample in ids})
        names = format_truncated_list(batches)
        message = Message(
            t"Patients with samples in more than one of {names}, matched by expression: "
            t"{patient_count:,}. Each counts once, and is excluded from training whenever one of "
            t"its batches is left out.",
            code="shared_patients",
        )
        yield StudyFinding(
            message, {"n_patients": patient_count, "batches": batches, "samples": patients}
        )
