// The requests that wait for a person, and the answers.

import { badge, byId, count, el, empty, fill, link, ruleBox, size } from "./dom.js";
import { call } from "./server.js";

// An agent decides when the list changes. So that no click lands on a request that has just moved under the
// pointer, a request's buttons rest for a moment whenever it appears or moves.
const REST_MS = 800;
const GIVEN = { once: "Approved once", client: "Approved for this client, for a day", reject: "Rejected" };
const places = new Map();
let needsToken = null;

export function retryAnswer() {
  needsToken?.();
}

byId("login").addEventListener("cancel", () => (needsToken = null));

export function drawApprovals({ error, count: total, waiting = [], standing = [] }, actions) {
  document.title = total ? `(${total}) Exitgate` : "Exitgate";
  byId("waiting-count").hidden = !total;
  byId("waiting-count").textContent = `${total} waiting`;
  if (waiting.length) byId("approvals").hidden = false;
  const others = total > waiting.length && empty(`and ${count(total - waiting.length)} more`, "li");
  const questions = waiting.map((question) => drawQuestion(question, actions));
  fill("waiting", questions.length ? questions : empty(error ?? "No request waits.", "li"), others);
  byId("standing-card").hidden = !standing.length;
  fill("standing", standing.map((given) => drawStanding(given, actions)));
}

byId("waiting").addEventListener("filled", () => {
  const items = [...byId("waiting").querySelectorAll(".question")];
  for (const id of places.keys()) if (!items.some((item) => item.dataset.key === id)) places.delete(id);
  for (const item of items) {
    const place = places.get(item.dataset.key);
    const top = item.querySelector("fieldset").offsetTop;
    if (place?.top === top) continue;
    clearTimeout(place?.resting);
    const moved = { top, resting: setTimeout(() => rest(item, (moved.resting = null)), REST_MS) };
    places.set(item.dataset.key, moved);
    rest(item, true);
  }
});

const rest = (item, resting) => (item.querySelector("fieldset").disabled = Boolean(resting));

function drawQuestion(question, actions) {
  const { id, client, untrusted } = question;
  const button = (choice, text, spec = "button") => el(spec, { onclick: () => answer(id, choice, actions) }, text);
  const fact = (name, ...value) => [el("dt", {}, name), el("dd", {}, value)];
  const seconds = Math.max(0, Math.round(Date.now() / 1000 - question.time));
  return el(
    "li.question",
    { "data-key": id },
    el(
      "div",
      {},
      el("p.url", {}, el("b", {}, question.method), " ", question.url),
      el(
        "dl",
        {},
        fact("Client", link(client, () => actions.filter({ client }), "Show what it has read and sent")),
        question.operations.length > 0 && fact("Does", question.operations.map((text) => el("div", {}, text))),
        question.body_bytes > 0 && fact("Sends", `${size(question.body_bytes)} of ${question.body_type ?? "no stated type"}`),
        untrusted &&
          fact("Has read", badge("deny", "untrusted"), " ", link(untrusted.url, () => actions.open(untrusted.request))),
        fact("Asked by", `${question.rule}, ${seconds} s ago`),
      ),
    ),
    el(
      "div",
      {},
      el(
        "fieldset",
        places.get(id)?.resting === null ? {} : { disabled: "" },
        button("once", "Approve once", "button.primary"),
        question.keep && button("client", "Approve for this client"),
        button("reject", "Reject", "button.danger"),
      ),
      question.keep && ruleBox([question.keep]),
      el("p.quiet", {}, question.keep ? question.note : "No rule describes it, so it can be approved only once."),
    ),
  );
}

function drawStanding({ id, client, keep, by }, actions) {
  return el(
    "li",
    { "data-key": id },
    el(
      "div.between",
      {},
      link(client, () => actions.filter({ client })),
      el("button", { title: `Approved by ${by}`, onclick: () => answer(id, "reject", actions) }, "Withdraw"),
    ),
    ruleBox([keep]),
  );
}

async function answer(id, choice, actions) {
  needsToken = null;
  try {
    const { question, withdrawn } = await call("answer", { id, choice }, { method: "POST" });
    const keep = choice !== "reject" && question.keep;
    const where = question.profile === "default" ? "" : ` in the profile ${question.profile}`;
    fill(
      "answered",
      el("p", {}, el("b", {}, withdrawn ? "Withdrawn" : GIVEN[choice]), `: ${question.method} ${question.url}`),
      keep && [el("p.quiet", {}, `To keep it, put this first under allow${where}. `, question.note), ruleBox([keep])],
    );
  } catch (error) {
    if (error.status === 401) return (needsToken = () => answer(id, choice, actions));
    fill("answered", el("p.failed", {}, `Not answered: ${error.message}`));
  }
  byId("approvals").hidden = false;
  actions.reload({ quietly: true });
}
