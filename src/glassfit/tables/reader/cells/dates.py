"""Dates and times as people write them. A month or a quarter is its first day."""

import polars as pl

ORDERS = ("dmy", "mdy", "ymd")
LAST_SHORT_YEAR = 68  # 68 is 2068 and 69 is 1969, as in POSIX

_MONTH_NAMES = (
    "january janvier januar enero ene janeiro gennaio",
    "february février févr februar febrero fevereiro fev febbraio",
    "march mars märz mär mrz marzo março",
    "april avril avr abril abr aprile",
    "may mai mayo maio maggio",
    "june juin juni junio junho giugno",
    "july juillet juil juli julio julho luglio",
    "august août agosto ago",
    "september sept septembre septiembre setembro set settembre",
    "october octobre oktober okt octubre outubro out ottobre",
    "november novembre noviembre novembro",
    "december décembre déc dezember dez diciembre dic dezembro dicembre",
)
_MONTHS = {
    name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in (names[:3], *names.split())
}
_MONTH = "|".join(_MONTHS)
_CLOCK = (
    r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9])(?P<fraction>[.,][0-9]+)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r" ?(?P<utc>z|utc|gmt)?(?:(?P<east>[-+][0-9]{2}):?(?P<east_minutes>[0-9]{2})?)?"
_BETWEEN = r"(?:st|nd|rd|th)?(?:[-/]|\.? de |[.,년월]? |\.,? ?|[年月])"
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<first>[0-9]{{4}}|[0-9]{{1,2}}|{_MONTH})(?P<between>{_BETWEEN})(?P<middle>[0-9]{{1,2}}|{_MONTH}){_BETWEEN}"
    rf"(?P<last>[0-9]{{4}}|[0-9]{{1,2}})(?:[.日일]?(?:t|,? +| at | ?[-@] ?|_){_CLOCK}{_ZONE}|[.日일])?$"
)
# Version numbers and scores, such as 1.2.10 and 3-1-12, are not dates; nor are three numbers in a row.
_LOOKALIKE = r"^(?:[0-9][-.][0-9]{1,2}|[0-9]{2}[-.][0-9])[-.][0-9]{1,2}$|^[0-9 ,]+$|^[0-9]{4}\.[0-9]\.[0-9]$"
_YEAR = "(?:1[6-9]|2[01])[0-9]{2}"
_MONTH_NUMBER = "0[1-9]|1[0-2]"
# How a month or a quarter is written, and its first day as a full date.
_PERIODS = {
    rf"^({_YEAR})(?:[-/m]({_MONTH_NUMBER})|[- ]({_MONTH}))$": "${1}-${2}${3}-01",
    rf"^({_YEAR})[年년] ?([0-9]{{1,2}})[月월]$": "${1}-${2}-01",
    rf"^(?:({_MONTH_NUMBER})[-/]|([1-9])/|({_MONTH})(?:[-/]|[.,]? ))({_YEAR})$": "${4}-${1}${2}${3}-01",
    rf"^({_MONTH})-([0-9]{{2}})$": "${1} 01 ${2}",  # as spreadsheets show a month
    **{
        rf"^(?:({_YEAR})[- ]?q{quarter}|q{quarter}[- ]({_YEAR}))$": f"${{1}}${{2}}-{3 * quarter - 2:02}-01"
        for quarter in (1, 2, 3, 4)
    },
}
_MAY_BE_PERIOD = (
    r"^[^0-9]{3,11}[0-9]{2}(?:[0-9]{2})?$|^[0-9]{4}[^0-9].{1,9}$|^(?i:q)?[0-9]{1,2}[-/ ][0-9]{4}$"
)
MAY_BE_TEMPORAL = rf"[0-9].*[-/.: 月][0-9]|[0-9] days?$|{_MAY_BE_PERIOD}"
_DURATION = (
    r"^(?:(?P<days>-?[0-9]{1,5}) days?,? \+?)?(?P<hours>[0-9]{1,5}):(?P<minute>[0-5][0-9])"
    r":(?P<second>[0-5][0-9])(?P<fraction>\.[0-9]+)?$|^(?P<whole_days>-?[0-9]{1,5}) days?$"
)
_SERIAL_1970 = 25_569


def _whole(part: str) -> pl.Expr:
    return pl.col(part).cast(pl.Int64, strict=False)


def _microseconds() -> pl.Expr:
    """Since midnight; null for an hour that no clock shows."""
    hour, half = _whole("hour").fill_null(0), pl.col("half")
    hour = (
        pl.when(half.is_null() & (hour < 24))
        .then(hour)
        .when(half.is_not_null() & (hour <= 12))
        .then(hour % 12 + 12 * (half == "p"))
    )
    seconds = 3600 * hour + 60 * _whole("minute").fill_null(0) + _whole("second").fill_null(0)
    return 10**6 * seconds + _fraction()


def _fraction() -> pl.Expr:
    return pl.col("fraction").str.slice(1, 6).str.pad_end(6, "0").cast(pl.Int64).fill_null(0)


def split_dates(text: pl.Series) -> pl.DataFrame:
    """The parts of each cell that has the shape of a date; nulls for any other."""
    given = text = text.str.to_lowercase()
    if given.str.contains(_MAY_BE_PERIOD).any():
        for pattern, first_day in _PERIODS.items():
            text = text.str.replace(pattern, first_day)
    text = text.set(text.str.contains(_LOOKALIKE).fill_null(False), None)
    offset = pl.col("east") + ":" + pl.col("east_minutes").fill_null("00")
    offset = offset.fill_null(pl.when(pl.col("utc").is_not_null()).then(pl.lit("+00:00")))
    return text.str.extract_groups(_DATE).struct.unnest().with_columns(is_month=text != given, offset=offset)


def _year_month_day(order: str) -> list[pl.Expr]:
    """A four-digit year in front, or a month by name, settles the order whatever `order` says."""
    first, middle, last = (pl.col(part) for part in ("first", "middle", "last"))
    short_year = last.str.len_bytes() < 4
    own = (
        pl.when(first.is_in(list(_MONTHS)))
        .then(pl.lit("mdy"))
        .when(first.str.len_bytes() == 4)
        .then(pl.lit("ymd"))
        .when(middle.is_in(list(_MONTHS)) & ~(short_year & (order == "ymd")))
        .then(pl.lit("dmy"))
        .otherwise(pl.lit(order))
    )
    return [
        pl.when(own == "ymd").then(first).otherwise(last).alias("year"),
        pl.when(own == "mdy").then(first).otherwise(middle).alias("month"),
        pl.when(own == "dmy").then(first).when(own == "mdy").then(middle).otherwise(last).alias("day"),
    ]


def to_datetimes(parts: pl.DataFrame, order: str, in_utc: bool = True) -> pl.Series:
    """Split dates as datetimes, read in `order`; null where there is no such day.

    Unless `in_utc`, an offset is ignored, which leaves the time that the local clock showed.
    """
    year, digits = _whole("year"), pl.col("year").str.len_bytes()
    century = 1900 + 100 * (year <= LAST_SHORT_YEAR)
    year = pl.when(digits == 4).then(year).when(digits == 2).then(year + century)
    month = pl.col("month").replace({name: str(number) for name, number in _MONTHS.items()})
    day = pl.format("{}-{}-{}", year, month, "day").str.to_date("%Y-%m-%d", strict=False)
    sign = 1 - 2 * pl.col("east").str.starts_with("-").cast(pl.Int64)  # older Polars needs the cast
    east = (60 * _whole("east") + sign * _whole("east_minutes").fill_null(0)).fill_null(0) * int(in_utc)
    instant = day.cast(pl.Datetime("us")) + (_microseconds() - 60 * 10**6 * east).cast(pl.Duration("us"))
    return parts.with_columns(_year_month_day(order)).select(instant).to_series()


def read_dates(text: pl.Series, order: str, numbers_too: bool, in_utc: bool) -> pl.Series:
    """With `numbers_too`, for a column known to hold dates, 20240131 and a spreadsheet's 45322 are dates."""
    distinct = text.drop_nulls().unique()
    values = to_datetimes(split_dates(distinct), order, in_utc)
    if numbers_too and values.has_nulls():
        eight_digits = distinct.str.extract("^([12][0-9]{7})$")
        compact = eight_digits.str.to_datetime("%Y%m%d", time_unit="us", strict=False)
        days = distinct.str.extract("^([0-9]{5}(?:[.,][0-9]+)?)$").str.replace(",", ".").cast(pl.Float64)
        seconds = ((days - _SERIAL_1970) * 86_400).round().cast(pl.Int64)
        values = values.fill_null(compact).fill_null((seconds * 10**6).cast(pl.Datetime("us")))
    return text.replace_strict(distinct, values, default=None, return_dtype=pl.Datetime("us"))


def read_durations(text: pl.Series) -> pl.Series:
    """`1 days 02:30:00` as pandas and Python write it, where only the days have a sign; or `26:30:00`."""
    if not text.str.contains(r":[0-9]{2}:|day").any():
        return text.clear(len(text)).cast(pl.Int64).cast(pl.Duration("us"))
    parts = text.str.extract_groups(_DURATION).struct.unnest()
    days, hours, minutes, seconds = (
        _whole(part).fill_null(0) for part in ("days", "hours", "minute", "second")
    )
    seconds += 86_400 * (days + _whole("whole_days").fill_null(0)) + 3600 * hours + 60 * minutes
    is_duration = pl.col("hours").is_not_null() | pl.col("whole_days").is_not_null()
    duration = pl.when(is_duration).then(10**6 * seconds + _fraction()).cast(pl.Duration("us"))
    return parts.select(duration.alias(text.name)).to_series()


def read_times(text: pl.Series) -> pl.Series:
    parts = text.str.to_lowercase().str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    time = pl.when(pl.col("hour").is_not_null()).then(1000 * _microseconds()).cast(pl.Time)
    return parts.select(time.alias(text.name)).to_series()
