"""Validate, translate and deduplicate the sample and gene ids of a parsed matrix."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import compress

from ray_micro.expression import Expression
from ray_micro.genes.ids import is_transcript_list, subsample_ids
from ray_micro.genes.maps import GeneMap
from ray_micro.genes.matching import match_genes
from ray_micro.genes.merging import GeneMerger
from ray_micro.messages import Message, format_truncated_list
from ray_micro.readers.base import column_names
from ray_micro.readers.base.options import ReadOptions
from ray_micro.readers.base.redaction import format_cells
from ray_micro.readers.base.source import Source
from ray_micro.readers.base.sparse import transform_rows
from ray_micro.readers.tables.identifiers import select_gene_id_column

# Positions in GENCODE's transcript names, whose fields are separated by bars.
_GENCODE_GENE_FIELD = 1
_GENCODE_SYMBOL_FIELD = 5


def clean_sample_ids(
    source: Source, data: Expression, known_samples: Collection[str] = ()
) -> Expression:
    """Drop summary rows such as "Total" unless in `known_samples`, and require unique ids."""
    summary_ids = [
        sample
        for sample in filter(column_names.SUMMARY.fullmatch, data.samples)
        if sample not in known_samples
    ]
    if summary_ids:
        ids = format_truncated_list(summary_ids)
        note = Message(t"Excluded as a summary, not a sample: {ids}.", code="summary_excluded")
        indices = [i for i, sample in enumerate(data.samples) if sample not in summary_ids]
        data = data.take(indices).add_notes(note)
    if not data.samples:
        raise source.create_error("it has no samples.", code="no_samples")
    if "" in data.samples:
        position = data.samples.index("") + 1
        raise source.create_error(
            t"sample number {position} has no id. Add one.", code="missing_sample_id"
        )
    if duplicate_ids := [sample for sample, count in Counter(data.samples).items() if count > 1]:
        duplicates = format_cells(duplicate_ids)
        raise source.create_error(
            t"these sample ids appear more than once: {duplicates}. Make the ids unique, or pass "
            t"`orientation` if they are genes.",
            code="duplicate_sample_ids",
        )
    return data


def apply_gene_map(
    source: Source, data: Expression, gene_map: GeneMap, *, allow_no_match: bool
) -> Expression:
    """Translate the gene ids of `data`. An id with several targets becomes "", to be dropped."""
    genes, mapped_count = gene_map.translate_ids(data.genes)
    if not mapped_count and not allow_no_match:
        matrix_ids = format_cells(data.genes, 3)
        map_ids = format_cells(gene_map.sources, 3)
        raise source.create_error(
            t"none of its genes ({matrix_ids}) is in the first column of the gene map "
            t"({map_ids}). Put the matrix's ids first.",
            code="gene_map_unmatched",
        )
    gene_count = len(genes)
    data = data.add_notes(
        Message(
            t"The gene map covers {mapped_count:,} of {gene_count:,} gene ids.",
            code="gene_map_coverage",
        )
    )
    if not mapped_count:
        return data
    ambiguous_ids = format_truncated_list(
        old_id for old_id, new_id in zip(data.genes, genes, strict=True) if old_id and not new_id
    )
    if ambiguous_ids:
        data = data.add_notes(
            Message(
                t"Excluded, because the gene map gives them several ids: {ambiguous_ids}.",
                code="ambiguous_gene_mapping",
            )
        )
    transcripts = data.transcripts or gene_map.transcripts or is_transcript_list(data.genes)
    preparation = replace(data.preparation, gene_map=replace(gene_map, transcripts=transcripts))
    return replace(data, genes=genes, preparation=preparation, transcripts=transcripts)


def resolve_gencode_ids(data: Expression, options: ReadOptions) -> Expression:
    """Replace GENCODE transcript names with the gene id or symbol that they contain."""
    if not all(
        gene.startswith("ENS") and gene.count("|") > _GENCODE_SYMBOL_FIELD
        for gene in subsample_ids(data.genes)
    ):
        return data
    if (match_genes(subsample_ids(options.known_genes), data.genes) >= 0).any():
        return data  # The model was trained on transcripts.
    # The padding lets a name with too few fields stand for itself.
    rows = [gene.split("|") + [gene] * _GENCODE_SYMBOL_FIELD for gene in data.genes]
    columns = {
        "gene_id": [row[_GENCODE_GENE_FIELD] for row in rows],
        "symbol": [row[_GENCODE_SYMBOL_FIELD] for row in rows],
    }
    genes = columns.pop(select_gene_id_column(columns, replace(options, gene_column=None)))
    return replace(data, genes=genes, descriptions=columns.get("symbol", ()), transcripts=True)


def clean_gene_ids(data: Expression) -> Expression:
    """Drop the rows that are not genes, such as HTSeq's counters, and merge duplicate ids."""
    if non_genes := Counter(filter(column_names.NON_GENE_ID.fullmatch, data.genes)):
        row_count = non_genes.total()
        ids = format_truncated_list(gene or "(no id)" for gene in sorted(non_genes))
        note = Message(
            t"Excluded {row_count:,} that are not genes: {ids}.", code="non_genes_excluded"
        )
        mask = [gene not in non_genes for gene in data.genes]
        data = replace(
            data.add_notes(note),
            matrix=transform_rows(data.matrix, lambda values: values.T[mask].T),
            genes=list(compress(data.genes, mask)),
            descriptions=list(compress(data.descriptions, mask)),
        )

    merger = GeneMerger.from_ids(data.genes, data.transcripts)
    data = data.add_notes(*merger.notes)
    # A streamed matrix is read only if it has duplicates to merge.
    if merger.targets is not None:
        first_descriptions = dict(
            zip(reversed(data.genes), reversed(data.descriptions), strict=False)
        )
        return replace(
            data,
            matrix=transform_rows(data.matrix, merger),
            genes=merger.genes,
            descriptions=data.descriptions and [first_descriptions[gene] for gene in merger.genes],
            transcripts=False,
        )
    if data.transcripts and not data.preparation.gene_map:
        data = data.add_notes(
            Message(
                "Its rows are transcripts. A tx2gene table, as `gene_map`, sums them to genes.",
                code="transcript_rows",
            )
        )
    return replace(data, genes=merger.genes)
