// What went wrong: the last run's result, the failures, what they held back, and what to type next.

const trouble = (() => {
  const run = project.last_run;
  const MOST_HELD = 8; // rows, before the rest are folded away
  const MOST_NAMED = 3;

  const RESULTS = {
    ok: ["built", "succeeded"],
    failed: ["failed", "failed"],
    interrupted: ["interrupted", "was interrupted"],
    killed: ["interrupted", "was killed, or is still running"],
  };

  function headline() {
    if (!run) return [statusIcon("none"), "No run on record"];
    const [status, words] = RESULTS[run.result];
    let text = `Last run ${words}`;
    if (run.result !== "ok" && run.published) {
      text = run.is_partial ? `${text}, and published in part` : `Last run published, then ${words}`;
    }
    return [statusIcon(status), html("span", { class: "clipped" }, text, html("time", {}, ` · ${moment(run.at)}`))];
  }

  function commands(list) {
    const isFirst = (command, index) => list.findIndex(({ line }) => line === command.line) === index;
    // A line may break between its words, and never inside an option.
    const words = (line) => line.split(" ").map((word, index) => [index && " ", html("span", {}, word)]);
    const item = ({ purpose, line }) => html("li", {}, faint(purpose), html("code", {}, words(line)));
    const items = list.filter(isFirst).map(item);
    return items.length && html("ul", { class: "commands" }, items);
  }

  const at = (places) => places.length && [", at ", html("code", {}, places.join(", "))];
  const addressOfFailure = ({ test, node }) => (test ? addressOfTest(test) : node && addressOf(node));
  const nameOf = (failure) => (failure.node ? titleOf(failure.node) : failure.name);

  function named(holders) {
    const link = (failure) => html("a", { href: addressOfFailure(failure) }, nameOf(failure));
    const names = holders.slice(0, MOST_NAMED).map(link);
    if (holders.length > MOST_NAMED) names.push(`${number(holders.length - MOST_NAMED)} more`);
    return names.map((name, index) => [index && (index === names.length - 1 ? " and " : ", "), name]);
  }

  function effect() {
    if (run.published) return run.is_partial ? "It published what was not affected." : "Its tables were published.";
    return run.command === "export" ? "" : "It published no table.";
  }

  function ofRun() {
    if (!run || run.result === "ok") return null;
    const [status, words] = RESULTS[run.result];
    const isEarly = run.result === "failed" && !run.has_steps;
    const what = isEarly ? "stopped before its first step" : words;
    return note(status, `Run ${run.number} ${what}`, at(run.places), ". ", effect());
  }

  function failureRow(failure) {
    const { test, node, places } = failure;
    const tables = test?.nodes.map(({ label }) => label).join(", ");
    const what = test || node ? tables && `Test of ${tables}` : "No longer in the project";
    const when = failure.run !== run.number && `run ${failure.run}`;
    const row = linkRow(addressOfFailure(failure), "failed", nameOf(failure), test ? testResult(test) : "Failed");
    return html("li", {}, row, under([what, when, ...places].filter(Boolean).join(" · ")));
  }

  function needsALook() {
    const testRow = (test) => html("li", {}, linkRow(addressOfTest(test), test.status, test.name, testResult(test)));
    const isOff = ({ status }) => status === "interrupted" || status === "warned";
    const items = [
      ...failures.map(failureRow),
      ...nodes.filter(isOff).map((node) => nodeRow(node, STATUS_NAMES[node.status])),
      ...project.tests.filter(isOff).map(testRow),
      ...nodes.filter((node) => node.status === "built" && node.warned).map((node) => nodeRow(node, "Warned")),
    ];
    return section("Needs a look", items.length, rows(items));
  }

  function heldRows(held) {
    const items = held.map((node) => nodeRow(node, STATUS_NAMES[node.status]));
    const rest = items.length > MOST_HELD + 1 ? items.splice(MOST_HELD) : [];
    const summary = html("summary", { class: "row faint" }, `${number(rest.length)} more`);
    return [rows(items), rest.length && html("details", {}, summary, rows(rest))];
  }

  function heldBack() {
    const held = nodes.filter(isHeld);
    const groups = Map.groupBy(held, (node) => (node.holders.length ? node.held_by.join() : `run ${node.run}`));
    const cause = ({ holders, run: by }) => (holders.length ? ["By ", named(holders)] : `By run ${by}`);
    const part = (group) => [html("p", { class: "cause" }, cause(group[0])), heldRows(group)];
    return section("Held back", held.length, held.length && [...groups.values()].map(part));
  }

  function nextSteps() {
    const [first, ...rest] = run?.commands ?? [];
    // The other failures have their commands where they are shown.
    const ofFailure = failures.find((failure) => failure.run === run.number) ?? failures[0];
    return section("What next", 0, commands(present([first, ofFailure?.commands, rest])));
  }

  const ofProject = () => [ofRun(), needsALook(), nextSteps(), heldBack()];

  function statusNote(node) {
    const cause = node.holders.length && [" Held back by ", named(node.holders), "."];
    switch (node.status) {
      case "failed":
        return note("failed", `It failed in run ${node.run}`, at(node.failure.places), ".");
      case "interrupted":
        return note("interrupted", `It was running when run ${node.run} was interrupted.`);
      case "skipped":
        return note("skipped", `Skipped in run ${node.run}`, node.reason && `, because ${node.reason}`, ".", cause);
      case "unpublished":
        return note("unpublished", `Run ${node.run} did not publish it.`, cause);
    }
  }

  function ofNode(node) {
    const own = [node.failure, ...node.tests.map((test) => test.failure)].filter(Boolean);
    const ofHolder = node.holders[0]?.commands.slice(0, 1) ?? [];
    const ofLastRun = node.run === run?.number ? run.commands.slice(1) : [];
    const list = [...own.flatMap((failure) => failure.commands), ...ofHolder, ...node.commands, ...ofLastRun];
    return { note: statusNote(node), next: section("What next", 0, commands(list)) };
  }

  const ofTest = (test) => test.failure && commands(test.failure.commands);

  return { headline, ofProject, ofNode, ofTest };
})();
