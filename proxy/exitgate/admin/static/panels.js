// Draws each panel from the server's JSON. `actions` holds what a click can do.

import { byId, clock, count, duration, el, fill, size } from "./dom.js";

const DECISIONS = { allow: "Allowed", deny: "Refused", would_deny: "Would refuse", abort: "Cut off" };
const OUTCOMES = { kept: "allow", quarantined: "deny", refused: "deny", failed: "abort" };
const BUDGETS = { requests: "Requests", upload_bytes: "Sent", download_bytes: "Received" };

const sum = (bucket) => Object.values(bucket).reduce((a, b) => a + b, 0);
const percent = (part, whole) => `${Math.min(100, (100 * part) / whole)}%`;
const empty = (text, tag = "p") => el(`${tag}.empty`, {}, text);
const badge = (decision, text) => el("span.badge", { "data-decision": decision }, text);
const link = (key, text, onclick) => el("button.link", { "data-key": key, title: text, onclick }, text);

export function drawOverview(data, filters, actions) {
  fill(
    "policy",
    data.policy && ["policy ", el("code", {}, data.policy.digest.slice(0, 8))],
    data.policy?.mode === "observe" && badge("would_deny", "observe mode"),
  );
  drawTotals(data.totals);
  drawChart(data);
  drawRequests(data, actions);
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
    el("p.caption", {}, label),
    el("div.scale", { "aria-hidden": true }, [top, top / 2, 0].map((n) => el("span", {}, count(n)))),
    el("div.bars", { role: "img", "aria-label": `${label}, by decision. The totals are above.` }, bars),
    axis(data),
    unread > data.start * 1000 &&
      el("p.caveat", {}, `The page holds requests since ${clock(unread)}. For older ones, use exitgate log.`),
  );
}

function result(request) {
  if (!request.finished) return badge("none", "no outcome yet");
  const observed = request.decision === "would_deny" ? "would refuse" : null;
  return badge(request.decision, observed ?? request.code ?? request.status ?? request.kind);
}

function destination(request) {
  if (!request.url && !request.host) return el("span.quiet", {}, "no valid URL");
  const [, scheme = "", host, rest] = /^(\w+:\/\/)?([^/?]*)(.*)$/s.exec(request.url || request.host);
  return [el("span.quiet", {}, scheme === "https://" ? "" : scheme), host, el("span.quiet", {}, rest)];
}

function drawRequests(data, actions) {
  const shown = data.requests.length;
  const summarised = data.totals.summarised ? `; ${count(data.totals.summarised)} more were only counted` : "";
  fill("matched", (shown < data.matched ? `newest ${shown} of ` : "") + count(data.matched) + summarised);
  const rows = data.requests.map((request) =>
    el(
      "tr",
      { onclick: () => actions.open(request.id) },
      el("td.time", { title: request.time }, clock(request.time)),
      el("td.who", { title: request.client ?? "" }, request.client),
      el(
        "td",
        {},
        el(
          "button.link",
          { "data-key": request.id, tabindex: -1, title: request.url ?? "" },
          el("span.method", {}, request.method),
          " ",
          destination(request),
        ),
      ),
      el("td", {}, result(request)),
      el("td.number", {}, request.bytes_down ? size(request.bytes_down) : ""),
      el("td.number", {}, duration(request.duration_ms)),
    ),
  );
  // The table is one stop for Tab. The arrow keys move within it.
  rows[0]?.querySelector("button").removeAttribute("tabindex");
  const nothing = el("td.empty", { colspan: 6 }, "No requests match in this time range.");
  fill("requests", shown ? rows : el("tr", {}, nothing));
}

function copyButton(key, text) {
  const onclick = async ({ currentTarget: button }) => {
    // The clipboard exists only on loopback and over TLS. Elsewhere the rule is selected instead.
    getSelection().selectAllChildren(button.previousSibling);
    if (!navigator.clipboard) return;
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  };
  return el("button", { "data-key": `copy ${key}`, onclick }, "Copy");
}

function drawRefused(groups, actions) {
  const items = groups.map((group) => {
    const key = [group.host, group.port, group.code, group.profile].join(" ");
    const profile = group.profile && group.profile !== "default" && `profile ${group.profile}`;
    return el(
      "li",
      {},
      el(
        "div.between",
        {},
        link(key, group.host, () => actions.filter({ search: group.host, code: group.redirects ? "" : group.code })),
        badge(group.decision, group.code),
        el("b.tally", {}, count(group.count)),
      ),
      group.rule && el("div.rule", {}, el("code", {}, `- ${group.rule}`), copyButton(key, `- ${group.rule}`)),
      group.redirects > 0 && el("p.quiet", {}, `Redirects led here: ${count(group.redirects)}.`),
      group.note && el("p.quiet", {}, group.note),
      group.rule && profile && el("p.quiet", {}, `Under allow in ${profile}`),
    );
  });
  fill("refused", items.length ? items : empty("Nothing was refused.", "li"));
}

function drawClients(clients, actions) {
  const items = clients.map(({ client, requests, refused, bytes_up }) =>
    el(
      "li",
      {},
      el(
        "div.between",
        {},
        client ? link(client, client, () => actions.filter({ client })) : "unidentified",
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

export function drawStore({ budget, briefs }, actions) {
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
      {},
      link(brief.id, brief.url, () => actions.open(brief.id)),
      el("span.quiet", {}, findings(brief)),
      badge(OUTCOMES[brief.outcome], brief.outcome),
    ),
  );
  const queued = badge("none", `${count(briefs.queued)} waiting`);
  fill("briefs", el("p.badges", {}, outcomes, queued, el("span.quiet", {}, "all clients, all time")), el("ol", {}, last));
}

function findings(brief) {
  const found = (brief.findings ?? []).map((finding) => `${finding.code} ×${finding.count}`);
  return [brief.code, ...found].filter(Boolean).join(", ");
}

function drawMeter({ kind, spent, limit, per, grant }) {
  const show = kind === "requests" ? count : size;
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

export function drawDetail({ request, brief }, id) {
  if (!request) return fill("fields", empty(`The page no longer holds this request. Try: exitgate log --id ${id}`));
  const fields = {
    Decision: DECISIONS[request.decision] ?? request.decision,
    Status: request.status,
    Why: request.detail,
    Rule: request.rule,
    Time: request.time,
    Took: duration(request.duration_ms),
    Sent: size(request.bytes_up),
    Received: size(request.bytes_down),
    Client: request.client,
    Source: request.source,
    Profile: request.profile,
    Grant: request.grant,
    Kind: request.kind,
    Host: request.host && `${request.host}, port ${request.port}`,
    Address: request.address,
    "Redirected from": request.redirected_from,
    "Secrets added": request.secrets.join(", "),
    Brief: brief.outcome && [brief.outcome, findings(brief)].filter(Boolean).join(": "),
    Policy: request.policy,
    Id: request.id,
  };
  const rows = Object.entries(fields).filter(([, value]) => value);
  fill(
    "fields",
    el("p", {}, request.code ? badge(request.decision, request.code) : result(request)),
    el("p.url", {}, el("b", {}, request.method), " ", request.url),
    el("dl", {}, rows.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)])),
  );
}
