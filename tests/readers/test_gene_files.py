import pytest

from ray_micro import InputError, read_expression
from ray_micro.readers import read_gene_list

TRANSCRIPTS = "tx,S1,S2\nENST00000000001.2,90,10\nENST00000000002.1,10,0\nENST00000000003.1,0,0\n"
GENCODE_TRANSCRIPTS = TRANSCRIPTS.replace(".2,", ".1,").replace(
    ".1,", ".1|ENSG00000000009.1|-|-|X-201|X|9|pc|,"
)
TRANSCRIPT_IDS = [f"ENST0000000000{i}" for i in (1, 2, 3)]
PROBES = "ID_REF,GSM1,GSM2\n1_at,1,2\n2_at,3,4\n3_at,5,6\n4_at,7,8\n"


@pytest.mark.parametrize("matrix", [TRANSCRIPTS, GENCODE_TRANSCRIPTS])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{}\tTP53"),
        ("TXNAME,GENEID\n", "{}.9,TP53"),
        ("transcript_id\tgene_id\tgene_name\n", "{}\tENSG00000000009\tTP53"),
        ("", "{}\tENSG00000000009\tTP53"),
        ("Gene stable ID,Transcript stable ID,Gene name\n", "ENSG00000000009,{},TP53"),
        ('"","TXNAME","GENEID"\n', '"1","{}","TP53"'),
    ],
)
def test_gene_map_sums_transcripts(read, write, matrix, header, row):
    gene_map = write(header + "\n".join(map(row.format, TRANSCRIPT_IDS)), "map")
    data = read(matrix, gene_map=gene_map, known_genes=["TP53"])
    assert (data.genes, data.values.tolist()) == (["TP53"], [[100], [10]])


def test_gencode_transcripts_are_summed_without_gene_map(read):
    data = read(GENCODE_TRANSCRIPTS)
    assert (data.genes, data.values.tolist()) == (["ENSG00000000009.1"], [[100], [10]])
    assert read(GENCODE_TRANSCRIPTS, known_genes=["X"]).genes == ["X"]
    assert len(read(GENCODE_TRANSCRIPTS, known_genes=TRANSCRIPT_IDS).genes) == 3


@pytest.mark.parametrize(
    "platform",
    [
        '#ID = x\nID\tGB_ACC\tGene Symbol\n1_at\tU\tA /// B\n2_at\t"U\tC\n3_at\t\tC///C\n'
        "4_at\tU\t---\n",
        "^PLATFORM = GPL1\n!platform_table_begin\nID\tGene title\tGene symbol\tGene ID\n"
        "1_at\tx\tA///B\t1///2\n2_at\tx\tC\t3\n3_at\tx\tC\t3\n4_at\n!platform_table_end\n",
        "ID\tseqname\tgene_assignment\n1_at\t1\tNM_1 // A // x /// NM_2 // B // y\n"
        "2_at\t1\tNM_3 // C // z /// NM_4 // C // z\n3_at\t1\tNM_3 // C // z\n4_at\t1\t---\n",
    ],
)
def test_platform_map_averages_probes_and_excludes_ambiguous_probes(read, write, platform):
    data = read(PROBES, gene_map=write(platform, "map"))
    assert (data.genes, data.values.tolist()) == (["C", "4_at"], [[4, 7], [5, 8]])
    assert "Excluded, because the gene map gives them several ids: 1_at." in data.notes


def test_real_platform_file_translates_probe_ids(real_data):
    directory = real_data / "deliveries"
    data = read_expression(
        directory / "gsm/GSM11805.txt.gz", gene_map=directory / "gpl/GPL96.txt.gz"
    )
    assert "DDR1" in data.genes
    assert "1007_s_at" not in data.genes


def test_gene_map_without_gene_column_raises(read, write):
    with pytest.raises(InputError, match=r"none of its columns \(ID, a, b\)"):
        read(PROBES, gene_map=write("ID,a,b\n1_at,x,y\n", "map"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.txt", "TP53\r\n\r\n MYC \r\nEGFR\r\nTP53"),
        ("list.txt", "TP53, MYC, EGFR\n"),
        ("list.txt", "# Our panel\nTP53 MYC EGFR\n"),
        ("list.csv", "Our panel\nrank,Gene Symbol\n1,TP53\n2,MYC\n3,EGFR\n"),
        ("list.tsv", "TP53\t1.5\nMYC\t-2\nEGFR\t3\n"),
        ("sets.gmt", "ONE\tna\tTP53\tMYC\nTWO\tna\tEGFR\n"),
        ("list.txt", "TP53\nMYC\nEGFR\n".encode("utf-16")),
    ],
)
def test_gene_list_formats_are_parsed(write, name, content):
    assert read_gene_list(write(content, name)) == ["TP53", "MYC", "EGFR"]


def test_platform_table_is_keyed_by_probe_id(read, write):
    platform = "ID\tSpecies\tTranscript\tSymbol\nILMN_1\tx\tILMN_8\tTP53\nILMN_2\tx\tILMN_9\tTP53\n"
    data = read("ID_REF,S1,S2\nILMN_1,1,2\nILMN_2,3,4\n", gene_map=write(platform, "GPL1.txt"))
    assert (data.genes, data.values.tolist()) == (["TP53"], [[2], [3]])
