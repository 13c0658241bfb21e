import pytest

from evenhand_normalizers.values import compare, find, relate

SAME = """
1,240 m | 1240 metres
1 240 | 1,240
1.234.567,5 | 1,234,567.5
12,34,567 | 1234567
3,5 kg | 3.5 kg
2.5 million | 2,500,000
$1.2bn | 1,200 million dollars
$250 | 250 dollars
EUR 41.50 | 41,5 €
£20 | 20 pounds
45k | 45,000
three hundred and forty | 340
twenty-one days | 3 weeks
5 ft 11 in | 1.80 m
6 ft | 183 cm
6' 8" | 203 cm
100 km/h | 62 mph
60 miles per hour | 60 mph
212 °F | 100 °C
-5 °C | 23 °F
0.5 g | 500 mg
1 year | 12 months
30 days | 1 month
1 hour 30 minutes | 90 min
1 TB | 1024 GB
12% | 12 per cent
25 basis points | 0.25%
4/5 | 4 out of 5
3rd | third
14 June 1995 | 1995-06-14
June 14th, 1995 | 14.06.1995
the 14th of June, 1995 | 06/14/1995
june 14 , 1995 | 14 Jun 1995
3/4/2025 | March 4, 2025
3/4/2025 | 3 April 2025
14. März 1995 | 14 de marzo de 1995
1995年6月14日 | 14 июня 1995
١٢٣ | 123
4万8210 | 48,210
18:30 | 6:30 p.m.
06:30 | 6.30 am
noon | 12:00
9 am to 5 pm | 09:00-17:00
1994-96 | 1994 to 1996
Zoë Müller | ZOE MULLER
Varnay, Ilsabet | Ilsabet Varnay
Norrowick Looms Ltd. | Norrowick Looms
U.S.A. | United States
Dutch | the Netherlands
Texas | TX
Bombay | Mumbai
VX-40 | vx40
"""
CLOSE = """
48,210 | 48,000
48,210 | about 50,000
2,140,000 | 2.1 million
74.4 | 74
$249.99 | $250
1995 | 14 June 1995
June 1995 | 14 June 1995
1960s | 1964
c. 1820 | 1822
5-8 days | 6 days
Lyon | Lyon, France
France | Lyon, France
England | United Kingdom
I. Varnay | Ilsabet Varnay
Bill Orlo | William Orlo
Mohammed Rafiq | Mohammad Rafiq
MIT | Massachusetts Institute of Technology
steel | stainless steel
3-2 | 2-3
"""
DIFFERENT = """
310 | 340
$50,000 | $51,200
1000 mg | 1040 mg
300 | 340
20 days | 21 days
1990 | 1992
2000 | 2004
71.5 | 77.5
14.8 | 14.9
$1.2 million | $1.2 billion
5 mg | 5 g
2 years | 18 months
88 m | 302 ft
5 °C | -5 °C
over 400 | 340
about 300 | 420
14 June 1995 | 15 June 1995
14 June 1995 | 1996
3/4/2025 | 5 April 2025
06:30 | 18:30
9 am to 5 pm | 9 am to 6 pm
1994-1996 | 1994-1998
01067 | 01099
2.4.1 | 2.4.2
9007199254740993 | 9007199254740992
Tier 2 | Tier 3
VX-40 | VX-30
Dalmouth | Eastry Vale
Lyon, France | Paris, France
Lyon, France | Spain
Austria | Australia
Niger | Nigeria
Tamsin Orlo | Tamsin Pren
yes | no
refundable | not refundable
male | female
"""
UNKNOWN = """
$250 | €230
5 kg | 5 m
$10 per month | $100 per year
5 business days | 7 days
180 | 1.8 m
0.12 | 12%
1.240 | 1240
over 300 | 340
12 crew | 310 passengers
Lyon | France
Москва | Moscow
9:00 CET | 8:00 UTC
42 | Dalmouth
"""


def parse_pairs(table, relation):
    return [(*line.split(" | "), relation) for line in table.strip().splitlines()]


@pytest.mark.parametrize(
    ("a", "b", "relation"),
    parse_pairs(SAME, "same")
    + parse_pairs(CLOSE, "close")
    + parse_pairs(DIFFERENT, "different")
    + parse_pairs(UNKNOWN, "unknown"),
)
def test_relate_is_symmetric_and_matches_table(a, b, relation):
    assert relate(a, b) == relate(b, a) == relation
    assert compare(a, b) == ("unknown" if relation == "close" else relation)


@pytest.mark.parametrize(
    ("value", "text", "found"),
    [
        ("310", "Either 310 or 3100, not 1,310 or 310.75.", ["310"]),
        ("40", "The VX-40 is rated for 40 bar.", ["40 bar"]),
        ("5 days", "You get five days, or 5 kg.", ["five days"]),
        ("88", "It is between 88 and 92 m tall.", ["88 and 92 m"]),
        ("14 june 1995", "Born June 14, 1995; wed in 1995.", ["June 14, 1995"]),
        ("1995", "Born on 14 June 1995.", ["14 June 1995"]),
        ("46 km", "Its range is about 46 kilometres.", ["about 46 kilometres"]),
        ("1", "The first source gives none.", []),
        ("Eastry Vale", "Based in EASTRY VALE, not Eastry.", ["EASTRY VALE"]),
        ("Lyon, France", "She is from Lyon.", ["Lyon"]),
        ("Ilsabet Varnay", "I. Varnay's notes", ["I. Varnay"]),
        ("United States", "Tell us if it is in the U.S. or not.", ["U.S."]),
        ("art", "a party", []),
        ("東京", "本社は東京にある。", ["東京"]),
        ("", "anything", []),
    ],
)
def test_find_returns_spans_of_value(value, text, found):
    assert [text[start:end] for start, end in find(value, text)] == found
