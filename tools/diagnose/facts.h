// What a judge concluded, as a struct of its own choosing. Once findings are linked, the overload
// of Tell for that struct, in its folder's text.cc, puts it into words.
#pragma once

#include <any>
#include <utility>

namespace gputrace {

class Words;

class Facts {
 public:
  // Null if they are of another type.
  template <typename Type>
  const Type* As() const {
    return std::any_cast<Type>(&value_);
  }

  template <typename Type>
  void Set(Type facts) {
    value_ = std::move(facts);
    tell_ = [](const Facts& own, Words& words) { Tell(*own.As<Type>(), words); };
  }

  void PutInto(Words& words) const {
    if (tell_ != nullptr) tell_(*this, words);
  }

 private:
  std::any value_;
  void (*tell_)(const Facts&, Words&) = nullptr;
};

}  // namespace gputrace
