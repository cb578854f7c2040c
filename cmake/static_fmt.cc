// fmt's out-of-line code for a portable build. With FMT_HEADER_ONLY every file would compile it.
#include <fmt/format-inl.h>

// Its header declares these as instantiated elsewhere, or does not define them.
namespace fmt::detail {
template locale_ref::locale_ref(const std::locale&);
template std::locale locale_ref::get() const;
template thousands_sep_result<char> thousands_sep_impl(locale_ref);
template char decimal_point_impl(locale_ref);
template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
}  // namespace fmt::detail
