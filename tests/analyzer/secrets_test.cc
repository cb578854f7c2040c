// Every credential here is made up.
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tests/catch.h"
#include "trace_format/secrets/command.h"

namespace gputrace::format::secrets {
namespace {

// Words are parted by a bar, which no test here needs for itself.
std::string MaskedWords(const std::string& words, PathTest exists = nullptr) {
  std::string list = words + '|';
  std::ranges::replace(list, '|', '\0');
  std::string text;
  Appender out{text};
  CommandMask(out, exists).AppendWords(list);
  std::ranges::replace(text, '\0', '|');
  text.pop_back();
  return text;
}

std::string MaskedCode(std::string_view code, Language language = Language::kPython) {
  std::string text;
  Appender out{text};
  SourceMask(out, language).Append(code);
  return text;
}

std::string MaskedLineAlone(std::string_view line, Language language = Language::kPython) {
  std::string text;
  Appender out{text};
  SourceMask(out, language).AppendLine(line);
  return text;
}

std::string MaskedValue(std::string_view name, std::string_view value) {
  std::string text;
  Appender out{text};
  CommandMask(out).AppendVariable(name, value);
  return text.substr(name.size() + 1, text.size() - name.size() - 2);
}

using Changes = std::vector<std::pair<std::string, std::string>>;

TEST_CASE("Ordinary command lines are kept, with no file system to ask") {
  for (const char* words : {
           "torchrun|--nproc-per-node|8|train.py|--lr|3e-4|--config|a.yaml",
           "/opt/conda/bin/python3.11|-u|-m|torch.distributed.run|--nnodes=1:4|-m|lab.train_gpt2",
           "python|-X|faulthandler|-m|pytest|-n0|tests/test_io.py|-vv",
           "srun|-N2|--mem=64G|python3|./src/main.py|/data/imagenet1k|--dtype|bf16|--gpus|0,1,2,3",
           "python|a.py|--max-tokens|1000000000|--pin-memory|true|--pad-token-id|0|--eps=-1.5e-08",
           "python|a.py|--key-file|/etc/ssl/a.txt|--use-auth-token|--do_train",
           "python|a.py|--do_train|+trainer.devices=[0,1]",
           "accelerate|launch|--main_process_ip|10.0.0.12|--rdzv-endpoint=localhost:29500|a.py",
           ("python|-c|from multiprocessing.spawn import spawn_main; spawn_main(tracker_fd=5, "
            "pipe_handle=7)|--multiprocessing-fork"),
           "/venv/lib/python3.12/site-packages/torch/bin/torch_shm_manager",
           "sh|-ec|cd /work/lab && RANK=0 python train.py \"$@\" --lr $LR > out.log 2>&1; exit 3",
           "sh|-c|sh -c 'sleep 0.1; exit 3'; true",
           "ray::IDLE|||",
           "python train.py --epochs 3",
           "ssh|-p|22|--|-",
       }) {
    CHECK(MaskedWords(words) == words);
  }
}

TEST_CASE("Whatever else is on a command line is masked") {
  for (const auto& [words, masked] : Changes{
           {"wandb|login|madeup", "wandb|login|***"},
           {"curl|-u|me:madeup|-H|Authorization: Bearer madeup", "curl|-u|***|-H|***"},
           {"mysql|-pmadeup|-p1234|-pab|-amadeup", "mysql|-p***|-p***|-p***|-a***"},
           {"a|--sms-code|123456|dbpass=1234|--exit-code|3",
            "a|--sms-code|***|dbpass=***|--exit-code|3"},
           {"sshpass|-p|123456|true", "sshpass|-p|***|true"},
           {"a|--pin|1234|--db-password=99|otp_code=123456",
            "a|--pin|***|--db-password=***|otp_code=***"},
           {"a|--password|test|--token|--madeup|--lr|1", "a|--password|***|--token|***|--lr|1"},
           {"aws|set|aws_secret_access_key|123456", "aws|set|***|***"},
           {"a|4111111111111111|4111-1111-1111-1111", "a|***|***"},
           {"a|-Xq7MADEUP|--Xq7MADEUP|-9madeup|-p|-Xq7MADEUP", "a|-X***|***|***|-p|***"},
           {"a|bWFkZXVw==|madeup=|-p|made=up|db.name=made up", "a|***|***|-p|***|db.name=***"},
           {R"(a|--config|{"lr": 1, "x": ["madeup"]})", "a|--config|***"},
           {"a|--db=postgres://me:madeup@host:5432/x", "a|--db=postgres://***@host:5432/***"},
           {"a|https://host/hook/madeup|s3://id:made/up@bucket", "a|https://host/***|s3://***"},
           {"a|https://host?sig=madeup|redis://:madeup", "a|https://host?***|redis://***"},
           {"a|/tmp/Xq7MADEUP/a.py|Xq7MADEUP.json|/madeup|made/up",
            "a|/tmp/***/a.py|***.json|***|***"},
           {"git|commit|-m|madeup", "git|commit|-m|***"},
           {"python|a.py|-m|madeup|-c|made up", "python|a.py|-m|***|-c|***"},
           {"python|-c|login('madeup'); go(3)  # madeup", "python|-c|login('***'); go(3)  "},
           {"sh|-c|PW='made; up' tool --pw madeup; echo 123456",
            "sh|-c|PW=*** tool --pw ***; echo ***"},
           {"sh|-c|tool <<E\nmadeup\nE", "sh|-c|tool <<***"},
           {"sh|-c|tool \"$(cat \"a; madeup\")\"", "sh|-c|tool ***"},
           {"sh|-c|python -c 'login(\"madeup\")'", "sh|-c|python -c 'login(\"***\")'"},
           {"tool --user madeup", "tool --user ***"},
       }) {
    CHECK(MaskedWords(words) == masked);
    CHECK(MaskedWords(masked) == masked);
  }
}

TEST_CASE("A path that exists is kept, unless its option names a secret") {
  const PathTest exists = [](std::string_view path) {
    return path == "corpus" || path == "/tmp/x7Qz9";
  };
  CHECK(MaskedWords("a|corpus|other|--in=/tmp/x7Qz9/y8Rw1|--password|corpus", exists) ==
        "a|corpus|***|--in=/tmp/x7Qz9/***|--password|***");
}

TEST_CASE("A word that was cut short is masked") {
  std::string text;
  Appender out{text};
  CommandMask(out).AppendWords(std::string("a") + '\0' + "41111111");
  CHECK(text == std::string("a") + '\0' + "***" + '\0');
}

TEST_CASE("Variables keep their settings, and ids stay apart") {
  for (const auto& [name, value] : Changes{
           {"PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True, max_split_size_mb:512"},
           {"PYTORCH_ALLOC_CONF", "backend:cudaMallocAsync,roundup_power2_divisions:[256:1]"},
           {"CUDA_VISIBLE_DEVICES", "0,GPU-8932f937-d72c-4106-c12f-20bd9faed9f6"},
           {"LD_LIBRARY_PATH", "/usr/local/cuda-12.4/lib64:/lib:."},
           {"MASTER_ADDR", "node-17.cluster"},
           {"TORCHELASTIC_RUN_ID", "none"},
       }) {
    CHECK(MaskedValue(name, value) == value);
  }
  CHECK(MaskedValue("PYTORCH_ALLOC_CONF", "a_b:madeup,api_key:1234") == "a_b:***,api_key:***");
  CHECK(MaskedValue("OMP_NUM_THREADS", "madeup") == "***");
  const std::string id = MaskedValue("TORCHELASTIC_RUN_ID", "madeup-one");
  CHECK(!Has(id, "madeup"));
  CHECK(id != MaskedValue("TORCHELASTIC_RUN_ID", "madeup-two"));
  CHECK(id == MaskedValue("TORCHELASTIC_RUN_ID", id));
}

TEST_CASE("Plainly harmless literals are kept") {
  for (const char* line : {
           R"(x = torch.empty(1073741824, device="cuda:0"), open("/dev/null", 'w'))",
           R"(logging.FileHandler(os.path.join(folder, "metrics.log")))",
           R"(Image.open(f"{folder}/{i:04d}.png"), "shard-%d.bin" % i, b'\0', "")",
           R"(audit.append({"tenant": row["customer_id"], "key": os.getenv("HF_TOKEN")}))",
           R"(ctypes.CDLL("libc.so.6"); mark(f"epoch {n}"); a // b; sorted(x, key=len))",
       }) {
    CHECK(MaskedCode(line) == line);
  }
  const char* line = R"(fd = open("data.bin", 1'000'000) + '"' + '#';)";
  CHECK(MaskedCode(line, Language::kC) == line);
}

TEST_CASE("Other literals are masked, and comments left out") {
  for (const auto& [code, masked] : Changes{
           {R"(login("me", 'madeup')  # madeup)", R"(login("me", '***')  )"},
           {R"(f(password="test", pin=1234, n=1234))", R"(f(password="***", pin=***, n=1234))"},
           {R"({"pin": "12", "a": "123456"})", R"({"pin": "***", "a": "***"})"},
           {R"(f(rb'made\'up', f"{a}madeup", "{madeup}"))", R"(f(rb'***', f"***", "***"))"},
           {R"(f(f"{d["madeup"]}madeup", 1))", R"(f(f"***", 1))"},
           {R"(x = ["madeup"] if y == "madeup": 1)", R"(x = ["***"] if y == "***": 1)"},
           {"f('madeup\ng(1)", "f('***\ng(1)"},
           {"f('made\\\nup', 1)", "f('***\n***', 1)"},
           {"f('''madeup\nmade'up\nmadeup''', g())", "f('''***\n***\n***''', g())"},
           {"f(4111111111111111)", "f(***)"},
       }) {
    CHECK(MaskedCode(code) == masked);
  }
  for (const auto& [code, masked] : Changes{
           {R"(f(L"madeup", /* madeup */ 1); // madeup)", R"(f(L"***",  1); )"},
           {"f(R\"x(made\"up)\"\nmadeup)x\", 1);", "f(R\"***\n***\", 1);"},
           {"/* it's\nmadeup */ f(c ? \"madeup\": 0);", "\n f(c ? \"***\": 0);"},
       }) {
    CHECK(MaskedCode(code, Language::kC) == masked);
  }
}

TEST_CASE("A line by itself may end a literal or a comment") {
  CHECK(MaskedLineAlone(R"(madeup""", open(x)))") == R"(***""", open(x)))");
  CHECK(MaskedLineAlone(R"(madeup=""", b="""madeup)") == R"(***""", b="""***)");
  CHECK(MaskedLineAlone(R"(run(x, f"""madeup)") == R"(run(x, f"""***)");
  CHECK(MaskedLineAlone("madeup */ f();", Language::kC) == " f();");
}

class Planter {
 public:
  explicit Planter(unsigned seed) : random_(seed) {}

  std::string OneOf(const std::vector<std::string>& choices) {
    return choices[random_() % choices.size()];
  }

  std::string Secret(const std::string& signs) {
    const std::string letters = "abcdefghijklmnopqrstuvwxyz";
    const std::string mixed = letters + "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    const std::string alphabet =
        OneOf({letters, "123456789", "0123456789abcdef", mixed, mixed + "+/", mixed + signs});
    std::string secret(14 + random_() % 30, ' ');
    for (char& c : secret) c = alphabet[random_() % alphabet.size()];
    return secret;
  }

 private:
  std::mt19937 random_;
};

// Not even a good part of it.
bool Survives(const std::string& secret, const std::string& text) {
  const size_t part = secret.size() * 2 / 3;
  for (size_t at = 0; at + part <= secret.size(); ++at) {
    if (Has(text, secret.substr(at, part))) return true;
  }
  return false;
}

TEST_CASE("A secret that is planted on a command line never survives") {
  Planter planter(GENERATE(1, 2, 3));
  const std::vector<std::string> around = {"",    "|--lr|3e-4", "|train.py", "|-v",
                                           "|--", "|a=1",       "|-m"};
  for (int round = 0; round < 1000; ++round) {
    const std::string secret = planter.Secret("-_.~!@#$%^&*()=:, ");
    const std::string form = planter.OneOf(
        {"-p|<>", "-p<>", "--any|<>", "--any=<>", "any.name=<>", "login|<>", "-u|me:<>",
         "--token|-<>", "--token|--<>", "x://me:<>@host/", "https://host/a?b=<>", "https://host/<>",
         R"({"a": "<>"})", "-H|Key: <>", "sh|-c|A='<>' tool", "bash|-lc|tool --a '<>' && true",
         "python|-c|f('<>')", "python|-c|f(1)  # <>", "sh|-c|python -c 'f(\"<>\")'"});
    const std::string words = "tool" + planter.OneOf(around) + "|" +
                              absl::StrReplaceAll(form, {{"<>", secret}}) + planter.OneOf(around);
    const std::string masked = MaskedWords(words);
    INFO(words << " became " << masked);
    REQUIRE(!Survives(secret, masked));
    REQUIRE(MaskedWords(masked) == masked);
  }
}

TEST_CASE("A secret that is planted in source code never survives") {
  Planter planter(GENERATE(1, 2, 3));
  const std::vector<std::string> python = {
      "f('<>')",         "f(a=b\"<>\")",   "f(f'{a}<>')",   "f(r'<>\\'')", "f('''<>\n<>\n<>''')",
      "f(1)  # it's <>", "f('<>",          "x = ['<>']",    "{'a': '<>'}", "f(f'{a['b']}<>')",
      "f('a\\\n<>')",    "f(\"'\", '<>')", "f(\"#\", '<>')"};
  const std::vector<std::string> c = {"f(\"<>\");",      "f(u8\"<>\");",      "f(R\"(\"\n<>)\");",
                                      "f(); // it's <>", "/* \"\n<> */",      "f('\"', \"<>\");",
                                      "f(1'0, \"<>\");", "f(\"//\", \"<>\");"};
  for (int round = 0; round < 1000; ++round) {
    const std::string secret = planter.Secret("-_.~!@#$%^&(=:, ");
    const Language language = round % 2 == 0 ? Language::kPython : Language::kC;
    std::string code;
    for (int line = 0; line < 3; ++line)
      code += planter.OneOf(language == Language::kPython ? python : c) + "\n";
    code = absl::StrReplaceAll(code, {{"<>", secret}});
    const std::string masked = MaskedCode(code, language);
    INFO(code << " became " << masked);
    REQUIRE(!Survives(secret, masked));
    REQUIRE(std::ranges::count(masked, '\n') == std::ranges::count(code, '\n'));
  }
}

}  // namespace
}  // namespace gputrace::format::secrets
