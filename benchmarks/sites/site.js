// A made-up site: each frame around each content, sent whole or with a placeholder that a script replaces.
const many = (count, make) => Array.from({length: count}, (_, n) => make(n + 1)).join("")
const links = count => many(count, n => `<li><a href="/harbour/${n}">Harbour ${n}</a></li>`)
const small = "The harbour trust is a registered charity. Fares and times may change without notice, and all rights are reserved."
const consent = "We use cookies to count visits and to remember your choices. You can change your mind at any time in the settings."

const frames = {
  bare: ["", ""],
  landmarks: [`<header><a href="/">Quay</a><nav><ul>${links(8)}</ul></nav></header>`, `<footer><ul>${links(20)}</ul><p>${small}</p></footer>`],
  unnamed: [`<div class="a1"><ul>${links(8)}</ul></div>`, `<div class="b2"><ul>${links(20)}</ul><p>${small}</p></div><div class="c3"><p>${consent}</p><button>Accept</button></div>`],
  titled: [`<nav><ul>${links(8)}</ul></nav><h1>Ferries</h1><p>Every crossing from the north quay, with its fares and times, kept up to date by the harbour office.</p>`, `<footer><p>${small}</p></footer>`],
}
const contents = {
  article: `<h2>Winter service</h2>${many(12, n => `<p>Ferry ${n} leaves the north quay at nine, calls at both isles, and is back before the tide turns.</p>`)}`,
  cards: `<div>${many(24, n => `<div><a href="/rope/${n}"><h3>Mooring rope, ${n} metres</h3></a><span>$${n}.50</span></div>`)}</div>`,
  note: "<h2>Closed</h2><p>No ferry sails today.</p>",
  form: '<h2>Sign in</h2><form><label>Email <input name="email"></label><label>Password <input type="password"></label><button>Sign in</button></form>',
}
const placeholders = {
  nothing: "",
  words: "<p>Fetching the timetable…</p>",
  spinner: '<div role="status"><svg class="animate-spin" width="24" height="24"><circle r="9"></circle></svg></div>',
  skeleton: `<div>${many(6, () => '<div class="h-4 rounded animate-pulse"></div>')}</div>`,
}

export const pages = {}
for (const [frame, [before, after]] of Object.entries(frames)) {
  const add = (name, served, content) => pages[`${frame}-${name}`] = {name: `${frame}-${name}`, before, after, served, content}
  for (const [name, content] of Object.entries(contents)) add(name, content, content)
  for (const [name, served] of Object.entries(placeholders)) add(name, served, contents.article)
}
