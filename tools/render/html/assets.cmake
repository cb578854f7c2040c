# Joins the page's modules into one script and its styles into one sheet, and embeds both in the
# analyzer. The modules share one scope there, so their top-level names must differ.
function(embed_html_asset name)
  set(text "")
  foreach(part IN LISTS ARGN)
    set(path ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${part})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} more)
    string(APPEND text "\n${more}")
  endforeach()
  string(REGEX REPLACE "\nimport [^;]*;" "" text "${text}")
  string(REPLACE "\nexport " "\n" text "${text}")
  string(SHA256 sha256 "${text}")
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "tools/render/html_assets.h"
const gputrace::HtmlAsset gputrace::@name@ = {R"asset(@text@)asset", "@sha256@"};
]])
  target_sources(analyzer PRIVATE ${source})
endfunction()

embed_html_asset(kHtmlScript
  wording.js elements.js data.js stack.js holders.js axes.js chart.js resources.js breakdown.js
  flame.js keepers.js ranks.js processes.js findings.js page.js)
embed_html_asset(kHtmlStyle
  theme.css page.css tables.css findings.css chart.css flame.css keepers.css
  processes.css stack.css print.css)
