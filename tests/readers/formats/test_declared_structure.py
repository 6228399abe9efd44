"""SOFT, GCT and RCC files, whose structure declares platforms, samples and sizes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ray_micro import InputError, read_expression

LEVELS = {"TP53": 10, "MYC": 20, "CD4": 30}


def build_family(*, has_symbols=True, id_format="{}"):
    """Two platforms of one sample each, which number the genes in opposite orders."""
    platforms = {"1": list(LEVELS), "2": list(LEVELS)[::-1]}
    lines = ["^SERIES = GSE1", *(f"!Series_sample_id = GSM{key}" for key in platforms)]
    tables = []
    for key, symbols in platforms.items():
        probes = {id_format.format(i): symbol for i, symbol in enumerate([*symbols, ""], 1)}
        lines += [f"^PLATFORM = GPL{key}", "!platform_table_begin"]
        lines += ["ID\tGene Symbol\tSPOT" if has_symbols else "ID\tSEQUENCE\tSPOT"]
        lines += [*(f"{probe}\t{name}\tx" for probe, name in probes.items()), "!platform_table_end"]
        tables += [f"^SAMPLE = GSM{key}", f"!Sample_platform_id = GPL{key}"]
        tables += ["!Sample_data_row_count = 4", "!sample_table_begin", "ID_REF\tVALUE"]
        tables += [f"{probe}\t{LEVELS.get(name, 5)}" for probe, name in probes.items()]
        tables += ["!sample_table_end"]
    return "\n".join([*lines, *tables])


@pytest.mark.parametrize("id_format", ["{}", "spot_{}", "probe{}"])
def test_family_platforms_are_translated_separately(read, id_format):
    frame = read(build_family(id_format=id_format)).to_frame()
    assert frame[list(LEVELS)].to_numpy().tolist() == [list(LEVELS.values())] * 2
    assert frame.drop(columns=list(LEVELS)).count().tolist() == [1, 1]


def test_family_without_symbols_is_read_one_platform_at_a_time(read):
    family = build_family(has_symbols=False)
    with pytest.raises(InputError, match=r"platforms \(GPL1, GPL2\) use the same probe ids"):
        read(family)
    data = read(family, where=["platform_id=GPL2"])
    assert (data.samples, data.values.tolist()) == (["GSM2"], [[30, 20, 10, 5]])
    assert len(read(build_family(has_symbols=False, id_format="{}_at")).genes) == 4


def test_family_as_gene_map_excludes_conflicting_ids(read, write):
    gene_map = write(build_family(), "family.soft")
    assert read("ID_REF,S1,S2\n1,1,2\n2,3,4\n", gene_map=gene_map).genes == ["MYC"]


def test_family_truncated_anywhere_is_rejected(read):
    family = build_family()
    for length in range(family.index("\n^PLATFORM"), len(family), 7):
        with pytest.raises(InputError, match=r"Download it again"):
            read(family[:length])


def test_sample_without_values_is_named(read):
    data = read(build_family() + "\n^SAMPLE = GSM3\n!Sample_data_row_count = 0\n")
    assert any("no table of values: GSM3" in note for note in data.notes)


def test_truncated_gct_is_rejected_or_reported(read):
    content = "#1.2\n3\t2\nName\tDescription\ta\tb\n" + "".join(
        f"{gene}\tna\t{level}\t{level}\n" for gene, level in LEVELS.items()
    )
    for length in range(len(content) - 3):
        with pytest.raises(InputError):
            read(content[:length])
    assert any("may be truncated" in note for note in read(content[:-2]).notes)


def test_plexset_lanes_form_one_matrix_of_eight_samples_each(tmp_path):
    rng = np.random.default_rng(0)
    counts = rng.integers(20, 5000, (2, 8, 6))
    for lane, lane_counts in enumerate(counts):
        rows = [
            f"{'Endogenous' if gene else 'Housekeeping'}{row + 1}s,CD{gene},NM_1,{count}"
            for (row, gene), count in np.ndenumerate(lane_counts)
        ]
        lines = ["<Header>", "</Header>", "<Code_Summary>", "CodeClass,Name,Accession,Count"]
        lines += ["Positive,POS_1,ERCC_00002.1,9000", *rng.permutation(rows), "</Code_Summary>"]
        (tmp_path / f"lane{lane}.RCC").write_text("\n".join(lines))
    for path in tmp_path, sorted(tmp_path.iterdir()):
        data = read_expression(path)
        assert data.samples == [f"lane{lane}_{row}" for lane in range(2) for row in "ABCDEFGH"]
        assert_array_equal(data.to_frame().sort_index(axis=1), counts.reshape(16, 6))
        assert not data.fields
