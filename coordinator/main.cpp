#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "coordinator/commands.hpp"

namespace {

constexpr int kJobFailed = 1;
constexpr int kBadInput = 2;

}  // namespace

int main(int argc, char** argv) try {
  spdlog::set_default_logger(spdlog::stderr_color_mt("baton"));
  spdlog::set_pattern("%n: %^%l%$: %v");
  // A job must not end because whatever read its progress did. A handler, unlike SIG_IGN, is not inherited.
  std::signal(SIGPIPE, [](int) {});
  // A write past the limit on file size then fails with an error that names the file.
  std::signal(SIGXFSZ, [](int) {});

  CLI::App app("Runs the RL post-training loop of a language model.", "baton");
  app.require_subcommand(1);
  app.set_version_flag("--version", "baton " BATON_VERSION);
  app.footer(
      "A first run:\n  baton init\n  baton run job.yaml\n  baton report runs/job\n\n"
      "Exit status: 0 done, 1 the job failed, 2 bad usage or input.");
  std::string folder = ".";
  CLI::App* init = app.add_subcommand("init", "Write a commented job with data and a reward, ready to run");
  init->add_option("folder", folder, "Where to write it. No file is replaced")->capture_default_str();
  init->footer("Example: baton init sorting");
  std::string file;
  std::vector<std::string> overrides;
  const auto add_command = [&](const std::string& name, const std::string& description,
                               std::string_view example) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("job", file, "The job's YAML file")->required();
    command->add_option("overrides", overrides, "key=value pairs, where a value is YAML");
    command->footer(fmt::format("Example: baton {} job.yaml {}", name, example));
    return command;
  };
  const CLI::App* run = add_command("run", "Run a job, or resume it", "schedule.steps=20 run_dir=runs/short");
  const CLI::App* serve =
      add_command("serve", "Start a job's engines, and let your trainer drive them", "run_dir=runs/served");
  CLI::App* check = add_command("check", "Check a job, its model, data and reward, and print it resolved",
                                "schedule.steps=20");
  bool as_service = false;
  check->add_flag("--serve", as_service, "Check it for baton serve, which needs no data or reward");
  CLI::App* plan =
      add_command("plan", "Show who would hold and move what, from the model's config.json alone",
                  "engine.parallel.ep=8 cluster.memory=64GiB");
  bool as_json = false;
  plan->add_flag("--json", as_json, "Print JSON in place of the tables");
  const auto add_reader = [&](const std::string& name, const std::string& description,
                              std::string_view example) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("run_dir", folder, "The job's run folder")->required();
    command->footer(fmt::format("Example: baton {} runs/short {}", name, example));
    return command;
  };
  CLI::App* status = add_reader("status", "Show a job's state, its workers, and whom it waits for", "--json");
  status->add_flag("--json", as_json, "Print JSON in place of the text");
  std::string output;
  CLI::App* report =
      add_reader("report", "Write one HTML page about a live or an ended run", "-o short.html");
  report->add_option("-o,--output", output, "The file to write. Default: report.html in the run folder");
  CLI::App* trace =
      add_reader("trace", "Write a trace for Perfetto, with a lane for each device", "-o short.json");
  trace->add_option("-o,--output", output, "The file to write. Default: trace.json in the run folder");
  CLI::App* schema = app.add_subcommand("schema", "Print the JSON Schema of job files, for your editor");
  schema->footer("Example: baton schema > job.schema.json");
  const CLI::App* node = app.add_subcommand("describe-node")->group("");
  // The same flag before the command's name, left out of the help.
  app.add_flag("--json", as_json)->group("");
  try {
    app.parse(argc, argv);
    if (as_json && !plan->parsed() && !status->parsed()) {
      throw CLI::ValidationError("--json goes only with plan and status");
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kBadInput;
  }

  using baton::coordinator::ask_slurm;
  using baton::coordinator::Report;
  using baton::job::load_job;
  using baton::job::Purpose;
  if (node->parsed()) {
    baton::coordinator::describe_node();
  } else if (status->parsed()) {
    baton::coordinator::status(folder, as_json);
  } else if (report->parsed() || trace->parsed()) {
    baton::coordinator::report(report->parsed() ? Report::page : Report::trace, folder, output);
  } else if (init->parsed()) {
    baton::coordinator::init(folder);
  } else if (schema->parsed()) {
    baton::coordinator::print_schema();
  } else if (plan->parsed()) {
    baton::coordinator::plan(load_job(file, overrides, Purpose::plan), as_json);
  } else if (serve->parsed()) {
    baton::coordinator::serve(load_job(file, overrides, Purpose::serve));
  } else if (run->parsed()) {
    baton::coordinator::run(load_job(file, overrides, Purpose::run, ask_slurm));
  } else {
    baton::coordinator::check(
        load_job(file, overrides, as_service ? Purpose::serve : Purpose::run, ask_slurm));
  }
  return EXIT_SUCCESS;
} catch (const baton::job::BadInput& error) {
  std::fputs(error.what(), stderr);
  std::fputs("\n", stderr);
  return kBadInput;
} catch (const std::exception& error) {
  spdlog::error("{}", error.what());
  return kJobFailed;
}
