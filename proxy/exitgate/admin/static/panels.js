// Draws each panel from the server's JSON. `actions` holds what a click can do.

import { DECISIONS, badge, byId, clock, count, duration, el, empty, fill, findings, link, ruleBox, size, zone } from "./dom.js";

const OUTCOMES = { kept: "allow", quarantined: "deny", refused: "deny", failed: "abort" };
const BUDGETS = { requests: "Requests", upload_bytes: "Sent", download_bytes: "Received", tokens: "Tokens" };

const sum = (bucket) => Object.values(bucket).reduce((a, b) => a + b, 0);
const percent = (part, whole) => `${Math.min(100, (100 * part) / whole)}%`;

export function drawOverview(data, filters, actions) {
  fill(
    "policy",
    data.policy && ["policy ", el("code", {}, data.policy.digest.slice(0, 8))],
    data.policy?.mode === "observe" && badge("would_deny", "observe mode"),
  );
  byId("faults").hidden = byId("stale").hidden = !data.faults.length;
  fill("faults", data.faults.map((fault) => el("pre", {}, fault[0].toUpperCase() + fault.slice(1))));
  drawTotals(data.totals);
  drawChart(data);
  drawOperations(data.totals, actions);
  drawRefused(data.refused, actions);
  drawClients(data.totals.clients, actions);
  byId("client").hidden = !data.timeline;
  if (data.timeline) drawTimeline(data, filters.client);
}

function drawTotals(totals) {
  const figure = (label, value, attributes = {}) => el("div", attributes, el("dt", {}, label), el("dd", {}, value));
  fill(
    "totals",
    Object.entries(DECISIONS)
      .filter(([name]) => name === "allow" || name === "deny" || totals.decisions[name])
      .map(([name, label]) => figure(label, count(totals.decisions[name] ?? 0), { "data-decision": name })),
    figure("Sent", size(totals.bytes_up)),
    figure("Received", size(totals.bytes_down)),
    totals.tokens_in + totals.tokens_out > 0 && [
      figure("Tokens in", count(totals.tokens_in)),
      figure("Tokens out", count(totals.tokens_out)),
    ],
  );
}

/** The smallest even, round number that is at least `value`, so that the middle line is round too. */
function ceiling(value) {
  const scale = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * scale).find((top) => top >= value && top % 2 === 0);
}

const bucketTime = (data, index) => (data.start + index * data.step) * 1000;

function describe(data, bucket, index) {
  const parts = Object.entries(bucket).map(([name, n]) => `${count(n)} ${DECISIONS[name]?.toLowerCase()}`);
  return `${clock(bucketTime(data, index))}: ${parts.join(", ") || "nothing"}`;
}

function axis(data) {
  const ticks = [0, 1, 2, 3, 4].map((quarter) => clock(bucketTime(data, (quarter * data.buckets.length) / 4)));
  return el("div.axis", { "aria-hidden": true }, ticks.map((time) => el("span", {}, time)));
}

function drawChart(data) {
  const top = ceiling(Math.max(...data.buckets.map(sum)));
  const unread = Date.parse(data.complete_from);
  const bars = data.buckets.map((bucket, index) =>
    el(
      bucketTime(data, index + 1) < unread ? "div.bar.unread" : "div.bar",
      { title: describe(data, bucket, index) },
      Object.keys(DECISIONS)
        .filter((name) => bucket[name])
        .map((name) => el("i", { "data-decision": name, style: { height: percent(bucket[name], top) } })),
    ),
  );
  const label = `Requests per ${duration(data.step * 1000)}`;
  fill(
    "chart",
    el("p.caption", {}, `${label}, ${zone()}`),
    el("div.scale", { "aria-hidden": true }, [top, top / 2, 0].map((n) => el("span", {}, count(n)))),
    el("div.bars", { role: "img", "aria-label": `${label}, by decision. The totals are above.` }, bars),
    axis(data),
    unread > data.start * 1000 &&
      el("p.caveat", {}, `The chart and the totals count requests since ${clock(unread)}. The table goes further back.`),
  );
}

function drawRefused(groups, actions) {
  const items = groups.map((group) => {
    const { host, code, rules } = group;
    const profile = group.profile && group.profile !== "default" && group.profile;
    // A refused redirect is logged under the host that sent it.
    const only = group.redirects ? { search: `://${host}`, host: "", code: "" } : { host, code };
    return el(
      "li",
      { "data-key": [host, group.port, code, group.profile].join(" ") },
      el(
        "div.between",
        {},
        link(host, () => actions.filter(only)),
        badge(group.decision, code),
        el("b.tally", {}, count(group.count)),
      ),
      rules.length > 0 && ruleBox(rules),
      group.redirects > 0 && el("p.quiet", {}, `Redirects led here: ${count(group.redirects)}.`),
      group.note && el("p.quiet", {}, group.note),
      rules.length > 0 && profile && el("p.quiet", {}, `Under allow in profile ${profile}`),
    );
  });
  fill("refused", items.length ? items : empty("Nothing was refused.", "li"));
}

function drawOperations({ operations = [], models = [] }, actions) {
  const item = (name, note, requests) =>
    el(
      "li.between",
      { "data-key": name },
      link(name, () => actions.filter({ search: name })),
      el("span.quiet", {}, note),
      el("b.tally", {}, count(requests)),
    );
  byId("operations-card").hidden = !operations.length && !models.length;
  fill(
    "operations",
    operations.map((row) => item(row.operation, row.refused > 0 && `${count(row.refused)} refused`, row.requests)),
    models.map((row) => item(row.model, `${count(row.tokens_in)} tokens in, ${count(row.tokens_out)} out`, row.requests)),
  );
}

function drawClients(clients, actions) {
  const items = clients.map(({ client, requests, refused, bytes_up }) =>
    el(
      "li",
      { "data-key": client },
      el(
        "div.between",
        {},
        client ? link(client, () => actions.filter({ client })) : "unidentified",
        el("span.quiet", {}, `${count(refused)} refused, ${size(bytes_up)} sent`),
        el("b.tally", {}, count(requests)),
      ),
      el(
        "div.meter",
        {},
        el("i", { "data-decision": "allow", style: { width: percent(requests - refused, clients[0].requests) } }),
        el("i", { "data-decision": "deny", style: { width: percent(refused, clients[0].requests) } }),
      ),
    ),
  );
  fill("clients", items.length ? items : empty("No client was active.", "li"));
}

function drawTimeline(data, client) {
  fill("client-name", client, " ", el("small", {}, "timeline of its busiest hosts"));
  const lanes = data.timeline.map((lane) => {
    const cells = lane.buckets.map((bucket, index) => {
      const worst = ["deny", "abort", "would_deny", "allow"].find((name) => bucket[name]);
      return el("i", worst ? { "data-decision": worst, title: describe(data, bucket, index) } : {});
    });
    const label = `${count(lane.count)} requests`;
    return [el("span", { title: lane.host }, lane.host), el("div.lane", { role: "img", "aria-label": label }, cells)];
  });
  fill("timeline", lanes.length ? [...lanes.flat(), axis(data)] : empty("Nothing in this time range."));
}

export function drawStore({ budget, briefs, untrusted }, actions) {
  drawUntrusted(untrusted, actions);
  const meters = budget.meters?.map(drawMeter) ?? [];
  fill("budget", meters.length ? meters : empty(budget.error ?? "No budget applies to this client."));
  if (briefs.error) return fill("briefs", empty(briefs.error));
  const outcomes = Object.entries(briefs.outcomes).map(([name, n]) => badge(OUTCOMES[name], `${count(n)} ${name}`));
  if (!outcomes.length && !briefs.queued) {
    return fill("briefs", empty("No pages yet. Rules with capture or deliver send them to the worker."));
  }
  const last = briefs.last.map((brief) =>
    el(
      "li.between",
      { "data-key": brief.id },
      link(brief.url, () => actions.open(brief.id)),
      el("span.quiet", {}, findings(brief)),
      badge(OUTCOMES[brief.outcome], brief.outcome),
    ),
  );
  const queued = badge("none", `${count(briefs.queued)} waiting`);
  fill("briefs", el("p.badges", {}, outcomes, queued, el("span.quiet", {}, "all clients, all time")), el("ol", {}, last));
}

function drawUntrusted({ count: total, last = [] }, actions) {
  const items = last.map(({ client, request, url, time }) =>
    el(
      "li",
      { "data-key": client },
      el("div.between", {}, link(client, () => actions.filter({ client })), el("span.quiet", {}, clock(time * 1000))),
      el("div.read", {}, link(url, () => actions.open(request))),
    ),
  );
  byId("untrusted-card").hidden = !items.length;
  fill("untrusted", items, total > items.length && empty(`and ${count(total - items.length)} more`, "li"));
}

function drawMeter({ kind, spent, limit, per, grant }) {
  const show = kind.endsWith("_bytes") ? size : count;
  const scope = grant ? "under its grant" : per ? `per ${duration(per * 1000)}` : "in all";
  const level = spent >= limit ? "deny" : spent >= 0.8 * limit ? "would_deny" : "allow";
  return el(
    "div.budget",
    {},
    el(
      "div.between",
      {},
      el("span", {}, `${BUDGETS[kind]} `, el("span.quiet", {}, scope)),
      el("b", {}, limit == null ? show(spent) : `${show(spent)} of ${show(limit)}`),
    ),
    limit != null && el("div.meter", {}, el("i", { "data-decision": level, style: { width: percent(spent, limit) } })),
  );
}
