"""Single-sample files, as quantifiers write them and as spreadsheets re-export them."""

import gzip
import json
import uuid

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ray_micro import ExpressionClassifier, InputError, load_model, read_expression
from ray_micro.readers import read_annotations
from ray_micro.readers.loader import NoMatrixError

ROW_COUNT = 600  # enough to use the Arrow CSV reader
GENES = [f"ENSG{i:011}.2" for i in range(ROW_COUNT)]
TRANSCRIPTS = [f"ENST{i:011}.1" for i in range(ROW_COUNT)]
COUNTERS = ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"]


def simulate_counts(seed):
    rng = np.random.default_rng(seed)
    return np.rint(rng.lognormal(4, 2, ROW_COUNT) * (rng.random(ROW_COUNT) < 0.8))


def build_rows(header, *columns):
    """Transpose `columns` to rows under `header`. A scalar column is repeated."""
    columns = [
        [column] * ROW_COUNT if isinstance(column, str | int) else list(column)
        for column in columns
    ]
    return [*([header.split()] if header else []), *map(list, zip(*columns, strict=True))]


def to_integers(values):
    return values.astype(int)


# For each quantifier: a path template, and a function from the expected values to the rows.
LAYOUTS = {
    "salmon": (
        "{}/quant.sf",
        lambda values: build_rows(
            "Name Length EffectiveLength TPM NumReads", TRANSCRIPTS, 9, 8, values, values * 2.5
        ),
    ),
    "kallisto": (
        "{}/out/abundance.tsv",
        lambda values: build_rows(
            "target_id length eff_length est_counts tpm", TRANSCRIPTS, 9, 8, values * 3, values
        ),
    ),
    "rsem": (
        "{}.genes.results",
        lambda values: build_rows(
            "gene_id transcript_id(s) length effective_length expected_count TPM FPKM",
            GENES,
            TRANSCRIPTS,
            9,
            8,
            values * 3,
            values,
            values / 2,
        ),
    ),
    "star": (
        "{}_ReadsPerGene.out.tab",
        lambda values: (
            [[name, 7, 7, 7] for name in COUNTERS]
            + build_rows("", GENES, to_integers(values + 1), 1, to_integers(values))
        ),
    ),
    "htseq": (
        "{}.counts.txt",
        lambda values: [*build_rows("", GENES, to_integers(values)), ["__no_feature", 5]],
    ),
    "htseq with symbols": (
        "{}.txt",
        lambda values: build_rows("", GENES, "TP53", to_integers(values)),
    ),
    "featurecounts": (
        "{}_counts.txt",
        lambda values: [
            ["# Program:featureCounts v2.0.1"],
            *build_rows(
                "Geneid Chr Start End Strand Length /a.bam",
                GENES,
                "chr1",
                1,
                9,
                "+",
                9,
                to_integers(values),
            ),
        ],
    ),
    "gdc": (
        "{}.rna_seq.augmented_star_gene_counts.tsv",
        lambda values: [
            ["# gene-model: GENCODE v36"],
            [
                "gene_id",
                "gene_name",
                "gene_type",
                "unstranded",
                "stranded_first",
                "stranded_second",
                "tpm_unstranded",
                "fpkm_unstranded",
                "fpkm_uq_unstranded",
            ],
            *([name, "", "", 7, 7, 7, "", "", ""] for name in COUNTERS),
            *build_rows(
                "",
                GENES,
                "TP53",
                "lncRNA",
                to_integers(values),
                1,
                2,
                values / 3,
                values / 4,
                values / 5,
            ),
        ],
    ),
    "nanostring": (
        "{}.RCC",
        lambda values: [
            ["<Header>"],
            ["FileVersion", 1.7],
            ["</Header>"],
            ["<Code_Summary>"],
            *build_rows(
                "CodeClass Name Accession Count", "Endogenous", GENES, "NM_1", to_integers(values)
            ),
            ["Positive", "POS_A(128)", "ERCC_1", 9000],
            ["</Code_Summary>"],
        ],
    ),
    "an unknown tool": (
        "{}.tsv",
        lambda values: build_rows(
            "feature est_frags abundance shrinkage", GENES, values * 3, values, values / 1e6
        ),
    ),
}


def serialize_table(table, delimiter="\t", end="\n", encoding="utf-8", format_cell=str, pad=False):
    width = max(map(len, table)) if pad else 0
    lines = (delimiter.join(map(format_cell, [*row, *[""] * (width - len(row))])) for row in table)
    return (end.join(lines) + end).encode(encoding)


def format_decimal_comma(cell):
    return str(cell).replace(".", ",") if isinstance(cell, float) else str(cell)


SERIALIZERS = {
    "as written": serialize_table,
    "gzip": lambda table: gzip.compress(serialize_table(table)),
    "excel csv": lambda table: serialize_table(table, ",", "\r\n", "utf-8-sig", pad=True),
    "german excel": lambda table: serialize_table(
        table, ";", "\r\n", "cp1252", format_decimal_comma, pad=True
    ),
    "unicode text": lambda table: serialize_table(table, "\t", "\r\n", "utf-16", pad=True),
    "quoted": lambda table: serialize_table(table, ",", format_cell=lambda cell: f'"{cell}"'),
    "empty rows": lambda table: serialize_table([[], *table[:450], [], *table[450:], []], pad=True),
}


def write_sample_files(directory, layout, samples, serialize=serialize_table):
    path, build_table = LAYOUTS[layout]
    for name, values in samples.items():
        file = directory / path.format(name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(serialize(build_table(values)))
    return [directory / path.format(name) for name in samples]


@pytest.mark.parametrize("encoding", SERIALIZERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_quantifier_files_are_read_as_one_sample_each(tmp_path, layout, encoding):
    samples = {f"S{i}": simulate_counts(i) for i in range(3)}
    files = write_sample_files(tmp_path, layout, samples, SERIALIZERS[encoding])
    (tmp_path / "README.txt").write_text("From the core.\n")
    (tmp_path / "labels.csv").write_text("sample,label\nS0,a\nS1,b\nS2,a\n")
    for path in tmp_path, files:
        data = read_expression(path)
        assert data.samples == list(samples)
        assert data.genes in (GENES, TRANSCRIPTS)
        assert_allclose(data.values, list(samples.values()), rtol=1e-6)
    assert read_expression(files[0]).matrix.shape == (1, ROW_COUNT)


def test_value_column_selects_measure_and_is_reported(tmp_path):
    write_sample_files(tmp_path, "salmon", {"a": simulate_counts(0)})
    data = read_expression(tmp_path, value_column="numreads")
    assert_allclose(data.values[0], simulate_counts(0) * 2.5)
    assert "from 'NumReads'" in data.notes[0]
    with pytest.raises(InputError, match=r"no column 'FPKM'\. Choose from: TPM, NumReads"):
        read_expression(tmp_path, value_column="FPKM")


@pytest.mark.parametrize(("first", "second", "expected"), [(5, 5, 10), (9, 1, 9), (1, 8, 8)])
def test_strand_is_inferred_from_counts(read, first, second, expected):
    table = [[name, 9999, 9999, 9999] for name in COUNTERS] + [["A1", 10, first, second]]
    assert read(serialize_table(table)).values.tolist() == [[expected]]


def test_concatenated_counts_are_read_as_samples_without_counter_rows(read):
    data = read(serialize_table([[name, 9, 8, 7] for name in COUNTERS] + [["TP53", 1, 2, 3]]))
    assert (data.genes, data.values.tolist()) == (["TP53"], [[1], [2], [3]])


@pytest.mark.parametrize(
    ("header", "samples", "columns"),
    [
        ("A1_counts A1_TPM B2_counts B2_TPM", ["A1", "B2"], [1, 3]),
        ("FPKM.x1 TPM.x1 FPKM.x2 TPM.x2", ["x1", "x2"], [1, 3]),
        ("FPKM FPKM_conf_lo FPKM_conf_hi coverage", ["matrix"], [0]),
        ("S1_TPM S2_TPM S3_TPM S4_TPM", None, [0, 1, 2, 3]),
        ("count1 count2 count3 count4", None, [0, 1, 2, 3]),
        ("tumour normal high low", None, [0, 1, 2, 3]),
    ],
)
def test_measure_columns_are_distinguished_from_samples(read, header, samples, columns):
    values = np.array([simulate_counts(i) for i in range(4)])
    data = read(serialize_table(build_rows(f"gene {header}", GENES, *values)))
    assert data.samples == (samples or header.split())
    assert_allclose(data.values, values[columns])


def test_unknown_measure_columns_are_detected_by_shared_zeros(read):
    content = serialize_table(
        build_rows("gene alpha beta", GENES, simulate_counts(0), simulate_counts(0) / 7)
    )
    with pytest.raises(InputError, match="several measures of one sample"):
        read(content)
    assert read(content, value_column="beta").matrix.shape == (1, ROW_COUNT)
    assert read(content, orientation="genes").samples == ["alpha", "beta"]


def test_second_header_row_is_parsed_as_measures(read):
    header = (
        "Hybridization REF,P1,P1,P2,P2\ngene_id,raw_count,scaled_estimate,raw_count,scaled_estimate"
    )
    data = read(f"{header}\nTP53|7157,1,0.1,2,0.2\nMYC|4609,3,0.3,4,0.4\n")
    assert (data.samples, data.values.tolist()) == (["P1", "P2"], [[1, 3], [2, 4]])


def test_truncated_invalid_or_mismatched_sample_file_is_reported(tmp_path):
    files = write_sample_files(
        tmp_path / "a", "htseq", {f"S{i}": simulate_counts(i) for i in range(3)}
    )
    files[1].write_bytes(serialize_table(LAYOUTS["htseq"][1](simulate_counts(1))[:300]))
    data = read_expression(tmp_path / "a")
    assert np.isnan(data.values).sum(axis=1).tolist() == [0, 300, 0]
    assert any("lack some: S1" in note for note in data.notes)
    files[1].write_bytes(files[0].read_bytes() + b"ENSG1\tmany\n")
    with pytest.raises(InputError, match=r"S1\.counts\.txt, line 602"):
        read_expression(tmp_path / "a")
    with pytest.raises(InputError, match="different kinds"):
        read_expression(
            [files[0], *write_sample_files(tmp_path / "b", "rsem", {"T": simulate_counts(5)})]
        )


def test_directories_are_read_as_cohorts(tmp_path):
    for lab in "AB":
        write_sample_files(
            tmp_path / lab, "rsem", {f"{lab}{i}": simulate_counts(i) for i in range(2)}
        )
    assert read_expression([tmp_path / "A", tmp_path / "B"]).fields["cohort"] == list("AABB")


def test_gdc_sample_ids_come_from_sample_sheet(tmp_path):
    ids = [(uuid.UUID(int=i), uuid.UUID(int=99 - i), f"TCGA-AA-000{i}-01A") for i in range(3)]
    samples = {f"{file_id}/{stem}": simulate_counts(i) for i, (file_id, stem, _) in enumerate(ids)}
    write_sample_files(tmp_path, "gdc", samples)
    sheet = [
        [file_id, LAYOUTS["gdc"][0].format(stem), barcode, f"kind {barcode[-5]}"]
        for file_id, stem, barcode in ids[::-1]
    ]
    path = tmp_path / "gdc_sample_sheet.tsv"
    path.write_bytes(
        serialize_table([["File ID", "File Name", "Sample ID", "Sample Type"], *sheet])
    )
    data = read_expression(tmp_path, samples=path)
    assert data.samples == [barcode for *_, barcode in ids]
    assert data.fields["Sample Type"] == ["kind 0", "kind 1", "kind 2"]
    assert_allclose(data.values[2], simulate_counts(2))


def test_model_reuses_training_read_options(tmp_path):
    samples = {
        f"S{i:02}": simulate_counts(i) + 900 * (i % 2) * (np.arange(ROW_COUNT) < 60)
        for i in range(21)
    }
    write_sample_files(tmp_path / "new", "salmon", dict([samples.popitem()]))
    write_sample_files(tmp_path / "old", "salmon", samples)
    genes = [f"gene{i // 3}" for i in range(ROW_COUNT)]
    (tmp_path / "map.csv").write_bytes(
        serialize_table(build_rows("TXNAME GENEID", TRANSCRIPTS, genes), ",")
    )
    options = {"gene_map": tmp_path / "map.csv", "value_column": "NumReads"}
    data = read_expression(tmp_path / "old", **options)
    expected = pd.DataFrame(samples).groupby(np.array(genes), sort=False).sum() * 2.5
    assert_allclose(data.values, expected.T, rtol=1e-6)
    ExpressionClassifier(engine="local").fit(data, np.arange(20) % 2).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    default_result = model.classify(read_expression(tmp_path / "new", model=model))
    explicit_result = model.classify(read_expression(tmp_path / "new", **options))
    assert default_result.predicted == [0]
    assert_allclose(default_result.probabilities, explicit_result.probabilities)


def test_real_quantifier_outputs_match_ground_truth(real_data):
    directory = real_data / "deliveries"
    for name, answer in json.loads((directory / "answers.json").read_text()).items():
        truth = answer["truth"]
        path = directory / name
        if "part of the trio" in truth["values"] or "maps ID to" in truth["values"]:
            with pytest.raises(InputError, match=r"10x directory|Pass it as `gene_map`"):
                read_expression(path)
        elif not truth["n_genes"]:
            with pytest.raises(NoMatrixError):
                read_expression(path)
            assert len(read_annotations(path).samples) == truth.get("n_samples", truth["rows"])
        else:
            data = read_expression(path)
            spot_check = truth["spot"]
            n_genes = truth.get("code_classes", {}).get("Endogenous", truth["n_genes"])
            assert data.matrix.shape == (truth["n_samples"], n_genes), name
            if not spot_check["gene"].startswith("POS_"):
                row = data.samples.index(spot_check["sample"]) if data.samples[1:] else 0
                assert_allclose(
                    data.values[row, data.genes.index(spot_check["gene"])],
                    spot_check["value"],
                    1e-6,
                )


@pytest.mark.parametrize("program", ["salmon", "kallisto", "rsem"])
def test_quantifier_column_order_does_not_change_result(program, tmp_path):
    table = LAYOUTS[program][1](np.arange(1.0, ROW_COUNT + 1))
    results = []
    (tmp_path / "tx2gene.tsv").write_text(
        "\n".join(map("{}\t{}".format, TRANSCRIPTS, GENES, strict=True))
    )
    options = {} if program == "rsem" else {"gene_map": tmp_path / "tx2gene.tsv"}
    for step in 1, -1:
        (tmp_path / "s.tsv").write_text(
            "\n".join("\t".join(map(str, row[::step])) for row in table)
        )
        results.append(read_expression(tmp_path / "s.tsv", **options))
    assert list(results[0].genes) == list(results[1].genes)
    assert (
        results[0].values.tolist() == results[1].values.tolist() == [list(range(1, ROW_COUNT + 1))]
    )
