#include "tests/program/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include "comm/transport.h"
#include "kernels/names.h"

namespace shardbag::test {

Outcome Program::run_as_given(int ranks, const Words& words, const Words& environment) {
  Words command{"env"};
  command.insert(command.end(), environment.begin(), environment.end());
  if (ranks > 0)
    command.insert(command.end(),
                   {"mpirun", "--oversubscribe", "--timeout", "300", "-np", std::to_string(ranks)});
  command.push_back(settings().program);
  command.insert(command.end(), words.begin(), words.end());
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, folder.path("stdout").c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, folder.path("stderr").c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  pid_t child = 0;
  int status = -1;
  if (posix_spawnp(&child, arguments[0], &files, nullptr, arguments.data(), environ) == 0)
    waitpid(child, &status, 0);
  posix_spawn_file_actions_destroy(&files);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, folder.read("stdout"),
          folder.read("stderr")};
}

Outcome Program::run(int ranks, Words words) {
  words.insert(words.end(), {"--device", std::string(name_of(settings().device)), "--transport",
                             std::string(name_of(settings().transport))});
  return run_as_given(ranks, words);
}

nlohmann::json Program::result_of(int ranks, Words words, const std::string& flag) {
  std::filesystem::remove(folder.path("result.json"));
  words.insert(words.end(), {flag, folder.path("result.json")});
  const Outcome outcome = run(ranks, words);
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  return nlohmann::json::parse(folder.read("result.json"));
}

testing::AssertionResult Program::refused(const Outcome& outcome, const Words& words) {
  const size_t first = outcome.errors.find("shardbag: ");
  if (outcome.status != 2 || !outcome.out.empty() || first != outcome.errors.rfind("shardbag: ")) {
    return testing::AssertionFailure()
           << "exit status " << outcome.status << ": " << outcome.out << outcome.errors;
  }
  return mentions(outcome.errors, words);
}

}  // namespace shardbag::test
