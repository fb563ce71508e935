import pytest

ANSWERS = "1,Python,,30\n2,,R,41\n3,Python,R,25\n4,,R,33\n"


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (f"id,Tools,,age\n,Python,R,Response\n{ANSWERS}", ["id", "Tools - Python", "Tools - R", "age"]),
        (f"id,Tools,,age\n,Python,R,\n{ANSWERS}", ["id", "Tools - Python", "Tools - R", "age"]),
        (
            "id,Tools,,,\n,a,b,c,d\n" + "1,x,x,,x\n2,,x,x,\n" * 2,
            ["id", "Tools - a", "Tools - b", "Tools - c", "Tools - d"],
        ),
        (
            "Happy?,Rate these,\nResponse,Food,Staff\n" + "yes,good,bad\nno,bad,good\n" * 2,
            ["Happy?", "Rate these - Food", "Rate these - Staff"],
        ),
        ("Q1,Q2\nAre you well?,Which job? - Selected Choice\n" + "yes,cook\nno,clerk\n" * 2, ["Q1", "Q2"]),
        (
            "Q1,Q2,Q3,Q4\nID,Do you use Python?,Do you use R?,Age\n"
            + ",".join(['"{""ImportId"":""QID""}"'] * 4)
            + f"\n{ANSWERS}",
            ["Q1", "Q2", "Q3", "Q4"],
        ),
    ],
)
def test_a_second_header_row_is_no_row_of_data(read, text, names):
    table = read(text)
    assert (table.columns, table.height) == (names, 4)
    assert "are read as one header" in read.notices
    assert read(text, read.reading).equals(table)


@pytest.mark.parametrize(
    "text",
    [
        "name,,note\nann,x,\nbob,y,late\ncy,x,\ndi,y,\n",
        "id,tag,,size\n1,a,b,\n2,c,d,4\n3,e,f,5\n4,a,b,6\n",
        "a,b\nWhy is it so?,How is it so?\nWhere is it?,When is it?\nWho did it?,What is it?\nIs it so?,No\n",
    ],
)
def test_a_first_row_of_data_is_kept(read, text):
    assert read(text).height == 4
    assert not read.notices


def test_the_header_row_option_keeps_one_row(read):
    assert read(f"id,Tools,,age\n,Python,R,\n{ANSWERS}", header_row=1).height == 5
