"""Every entry of an input directory is read, or named in a note."""

import pytest

from ray_micro import read_expression

SALMON = "Name\tLength\tEffectiveLength\tTPM\tNumReads\nT1\t9\t8\t1.5\t3\nT2\t9\t8\t2.5\t4\n"
COUNTS = "ENSG00000000001\t3\nENSG00000000002\t4\n"


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def get_unread_listing(data):
    (note,) = (note for note in data.notes if note.code == "files_skipped")
    return note.fields["listing"]


@pytest.mark.parametrize(("suffix", "text"), [("/quant.sf", SALMON), (".txt", COUNTS)])
def test_file_name_does_not_exclude_a_sample(tmp_path, suffix, text):
    sample_ids = ["Log.1", "MD4", "MD5", "MD500", "manifest-1"]
    write_files(tmp_path, {sample_id + suffix: text for sample_id in sample_ids})
    write_files(tmp_path, {"MANIFEST.txt": "id\tsize\nx\t5\ny\t7\n", "README.txt": 'a "\n'})
    data = read_expression(tmp_path)
    assert data.samples == sample_ids
    assert get_unread_listing(data) == "MANIFEST.txt, README.txt"


def test_failed_samples_are_named_before_repeated_entries(tmp_path):
    for index in range(12):
        names = ["quant.sf", "cmd_info.json", "logs/salmon.log"]
        write_files(tmp_path / f"S{index}", dict.fromkeys(names, SALMON))
    write_files(tmp_path, {"failed/logs/salmon.log": "", ".old/quant.sf": SALMON, "S1/x.bam": ""})
    (tmp_path / "empty").mkdir()
    assert get_unread_listing(read_expression(tmp_path)) == (
        ".old/, empty/, failed/, S1/x.bam, logs/ (in 12 directories), "
        "cmd_info.json (in 12 directories)"
    )


def test_symlink_cycles_are_skipped_and_other_links_followed(tmp_path):
    root = tmp_path / "input"
    write_files(tmp_path, {f"{name}/quant.sf": SALMON for name in ("input/S1", "input/S2", "S3")})
    links = {"S1/up": "..", "S1/S2": "../S2", "S2/S1": "../S1", "up": "..", "loop": "loop"}
    for name, target in (links | {"A": "S2", "S3": "../S3"}).items():
        (root / name).symlink_to(target)
    data = read_expression(root)
    assert data.samples == ["S1", "S2", "S3"]
    assert get_unread_listing(data) == "A/, S1/S2/, S2/S1/, loop, up/ (in 2 directories)"


def test_directory_uri_may_have_special_characters(tmp_path):
    sample_ids = ["50%", "Müller1", "liver 1", "liver#1", "liver?"]
    write_files(tmp_path, {f"{sample_id}/quant.sf": SALMON for sample_id in sample_ids})
    assert read_expression(tmp_path.as_uri()).samples == sample_ids
