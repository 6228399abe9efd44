"""Upper bounds on input size. Reading stops as soon as a file exceeds one."""

from dataclasses import dataclass

from ray_micro.errors import InputError


@dataclass(frozen=True)
class Limits:
    """Upper bounds on one input file.

    Parameters
    ----------
    genes, samples
        The numbers of genes and of samples.
    cells
        Samples times genes. A worksheet may span a tenth of this, up to 100 million.
    line_length
        Characters in one line of text.
    decompressed_bytes
        The size of the file's contents after decompression.
    """

    genes: int = 2_000_000
    samples: int = 200_000
    cells: int = 2_000_000_000
    line_length: int = 64 * 2**20
    decompressed_bytes: int = 48 * 2**30

    def check_shape(self, name: str, n_samples: int, n_genes: int) -> None:
        """Raise `InputError` if the file `name` has too many samples, genes or values."""
        _check_count(name, n_samples, self.samples, "samples")
        _check_count(name, n_genes, self.genes, "genes")
        self.check_values(name, n_samples * n_genes)

    def check_values(self, name: str, n_values: int) -> None:
        """Raise `InputError` if the file `name` has more than `cells` values."""
        _check_count(name, n_values, self.cells, "values")

    def check_table(self, name: str, n_rows: int, n_columns: int) -> None:
        """Raise `InputError` if `n_rows` by `n_columns` exceeds the limits in both orientations."""
        n_samples, n_genes = sorted((n_rows, n_columns), reverse=self.samples > self.genes)
        self.check_shape(name, n_samples, n_genes)

    def check_bytes(self, name: str, n_bytes: int) -> None:
        """Raise `InputError` if `n_bytes`, the decompressed size of file `name`, is too large."""
        if n_bytes > self.decompressed_bytes:
            raise InputError(
                t"{name} contains more than {self.decompressed_bytes:,} bytes once decompressed, "
                t"which is the limit. Use a subset of the data.",
                code="too_many_bytes",
            )


def _check_count(name: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(
            t"{name} has more than {limit:,} {unit}, which is the limit. Use a subset of the data.",
            code=f"too_many_{unit}",
        )
