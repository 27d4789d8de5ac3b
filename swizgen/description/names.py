"""The emitted name, which is at once a file name, a C++ namespace and a Python module."""

import keyword
import re
import sys

from swizgen.errors import InputError

MAX_LENGTH = 100

# C++'s keywords, then likely names that CUDA's own headers leave at global scope.
_CPP = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char char8_t char16_t char32_t
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit
    decltype default delete do double dynamic_cast enum explicit export extern false float friend
    goto inline int long mutable namespace new noexcept not_eq nullptr operator or_eq private
    protected public register reinterpret_cast requires restrict short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true typedef typeid
    typename typeof union unsigned using virtual void volatile wchar_t xor xor_eq

    NULL abort abs blockDim blockIdx clock cuda dim3 div exit free getc gridDim half half2 index
    labs linux main malloc max memcpy memset min printf putc puts qsort rand read remove rename
    scanf size_t std stderr stdin stdout system threadIdx uint ulong unix ushort warpSize write
    BUFSIZ EOF FILE INFINITY NAN atof atoi atol calloc getenv memcmp memmove realloc srand tm
"""
_RESERVED = {*_CPP.split(), *keyword.kwlist, "cupy", "numpy", "swizgen", "torch"}
_RESERVED |= {name for name in sys.stdlib_module_names if name.isalpha()}

# CUDA's vector types and its API; and C's limits, and its functions of strings and numbers.
_FAMILIES = re.compile(
    r"(make_)?(u?(char|short|int|long|longlong)|float|double)[1-4] | (cuda|atomic)[A-Z][^_]*"
    r"| (U?(CHAR|SHRT|INT|L?LONG)|FLT|DBL|RAND)_(MAX|MIN) | strn?(len|cpy|cat|cmp|dup|chr|str|tok)"
    r"| ( a?(sin|cos|tan)h? | (sin|cos|sincos)pi | sincos | atan2 | exp(2|10|m1)? | log(2|10|1p|b)?"
    r"  | ilogb | r?(sqrt|cbrt|hypot|norm([34]d)?) | erfc?(x|inv)? | normcdf(inv)? | [lt]?gamma"
    r"  | f(abs|dim|divide|ma|max|min|mod) | l{0,2}(round|rint) | ceil | floor | trunc | nearbyint"
    r"  | pow | [jy][01n] | copysign | frexp | ldexp | modf | nan | nextafter | remainder | remquo"
    r"  | scalbl?n | saturate | signbit | is(finite|inf|nan) )[fl]?",
    re.VERBOSE,
)


def checked_name(name: str) -> str:
    if name != (usable := name_from(name)):
        raise InputError(
            f"{name!r:.60} cannot name a C++ namespace and a Python module. Try {usable}."
        )
    return name


def name_from(text: str) -> str:
    """The usable name that is nearest to `text`.

    >>> name_from("attention-96"), name_from("64x64"), name_from("float")
    ('attention_96', 'tile_64x64', 'float_tile')
    """
    name = "_".join(re.findall("[A-Za-z0-9]+", text))[:MAX_LENGTH].rstrip("_") or "tile"
    if name[0].isdigit():
        return name_from(f"tile_{name}")
    return f"{name}_tile" if name in _RESERVED or _FAMILIES.fullmatch(name) else name
