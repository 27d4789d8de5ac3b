// What `swizgen trace` gives NVRTC in place of the standard headers, which it lacks.
#ifndef SWIZGEN_STAND_IN
#define SWIZGEN_STAND_IN

#ifndef SWIZGEN_INT64
#define SWIZGEN_INT64 long
#endif

namespace std {
using ::size_t;
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = SWIZGEN_INT64;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned SWIZGEN_INT64;
using uintptr_t = uint64_t;
}  // namespace std

using std::int16_t, std::int32_t, std::int64_t, std::int8_t;
using std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t, std::uintptr_t;

#define INFINITY __int_as_float(0x7f800000)
#define M_PI 3.14159265358979323846

#endif
