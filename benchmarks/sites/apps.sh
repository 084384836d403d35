#!/bin/sh
# Builds the pages of site.js with each common framework, for benchmarks/shells.py. Needs Node 20.19 or later.
# usage: benchmarks/sites/apps.sh FOLDER [FRAMEWORK...]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1" && out=$(cd "$1" && pwd) && shift
export NEXT_TELEMETRY_DISABLED=1 NUXT_TELEMETRY_DISABLED=1 ASTRO_TELEMETRY_DISABLED=1 NG_CLI_ANALYTICS=false CI=1

put() { mkdir -p "$(dirname "$1")" && cat > "$1"; }
install() { echo '{"type": "module"}' > package.json && npm install --silent --no-audit --no-fund --legacy-peer-deps "$@"; }
publish() { rm -rf "$out/$2" && cp -rL "$1" "$out/$2"; }

# Client-only apps, exactly as Vite's templates make them.
vite() {
    for template in react vue svelte preact solid lit; do
        npx --yes create-vite@7 $template --template $template < /dev/null
        (cd $template && npm install --silent --no-audit --no-fund && npx vite build && publish dist vite-$template)
    done
}

next() {
    install next@15 react@19 react-dom@19
    echo 'export default {output: "export", trailingSlash: true, experimental: {cpus: 1}}' > next.config.js
    echo 'export default ({children}) => <html><body>{children}</body></html>' | put app/layout.js
    put app/late.js <<'END'
"use client"
import {useEffect, useState} from "react"
export default function Late({page}) {
  const [html, setHtml] = useState(page.served)
  useEffect(() => { import("../site.js").then(site => setHtml(site.pages[page.name].content)) }, [])
  return <div dangerouslySetInnerHTML={{__html: html}} />
}
END
    put 'app/[name]/page.js' <<'END'
import {pages} from "../../site.js"
import Late from "../late.js"
export const generateStaticParams = () => Object.keys(pages).map(name => ({name}))
export default async function Page({params}) {
  const {content, ...page} = pages[(await params).name]
  return <><div dangerouslySetInnerHTML={{__html: page.before}} /><Late page={page} /><div dangerouslySetInnerHTML={{__html: page.after}} /></>
}
END
    npx next build && rm -rf out/404* && publish out next
}

nuxt() {
    install nuxt@3.17 vue vue-router
    put app.vue <<'END'
<script setup>
import {pages} from "./site.js"
const page = pages[useRoute().path.split("/")[1]] ?? Object.values(pages)[0]
</script>
<template>
  <div v-html="page.before" />
  <ClientOnly><div v-html="page.content" /><template #fallback><div v-html="page.served" /></template></ClientOnly>
  <div v-html="page.after" />
</template>
END
    put nuxt.config.js <<'END'
import {pages} from "./site.js"
export default {
  routeRules: {"/": {ssr: false}},
  nitro: {prerender: {crawlLinks: false, routes: ["/", ...Object.keys(pages).map(name => `/${name}`)]}},
}
END
    npx nuxt generate && publish .output/public nuxt
}

sveltekit() {
    install @sveltejs/kit@2 @sveltejs/adapter-static@3 @sveltejs/vite-plugin-svelte@5 svelte@5 vite@6
    echo 'import {sveltekit} from "@sveltejs/kit/vite"; export default {plugins: [sveltekit()]}' > vite.config.js
    echo 'import adapter from "@sveltejs/adapter-static"
export default {kit: {adapter: adapter(), prerender: {crawl: false}}}' > svelte.config.js
    echo '<!doctype html><html><head><meta charset="utf-8">%sveltekit.head%</head>
<body><div style="display: contents">%sveltekit.body%</div></body></html>' | put src/app.html
    cp site.js src/
    echo 'export const prerender = true, trailingSlash = "always"' | put src/routes/+layout.js
    echo 'export const ssr = false' > src/routes/+page.js
    echo '<script>import {pages} from "../site.js"</script>{@html Object.values(pages)[0].content}' > src/routes/+page.svelte
    echo 'import {pages} from "../../site.js"
export const entries = () => Object.keys(pages).map(name => ({name})), load = ({params}) => pages[params.name]' |
        put 'src/routes/[name]/+page.js'
    put 'src/routes/[name]/+page.svelte' <<'END'
<script>
  import {onMount} from "svelte"
  let {data} = $props(), mounted = $state(false)
  onMount(() => { mounted = true })
</script>
{@html data.before}{#if mounted}{@html data.content}{:else}{@html data.served}{/if}{@html data.after}
END
    npx vite build && publish build sveltekit
}

astro() {
    install astro@5 @astrojs/preact@4 preact
    echo 'import preact from "@astrojs/preact"; export default {integrations: [preact()]}' > astro.config.js
    echo 'import {pages} from "../site.js"
export default ({name}) => <div dangerouslySetInnerHTML={{__html: pages[name].content}} />' | put src/Late.jsx
    put 'src/pages/[name].astro' <<'END'
---
import {pages} from "../../site.js"
import Late from "../Late.jsx"
export const getStaticPaths = () => Object.keys(pages).map(name => ({params: {name}}))
const page = pages[Astro.params.name]
---
<html><head><meta charset="utf-8" /></head><body><Fragment set:html={page.before} />
{page.served === page.content
  ? <Late name={page.name} client:load />
  : <Late name={page.name} client:only="preact"><div slot="fallback" set:html={page.served} /></Late>}
<Fragment set:html={page.after} /></body></html>
END
    npx astro build && publish dist astro
}

# The starter app, both as the client builds it and as the server does.
angular() {
    npx --yes @angular/cli@19 new app --ssr --server-routing=false --defaults --skip-git --skip-tests --skip-install
    cd app && npm install --silent --no-audit --no-fund && npx ng build
    mkdir dist/app/browser/server && mv dist/app/browser/index.html dist/app/browser/server/
    mv dist/app/browser/index.csr.html dist/app/browser/index.html
    publish dist/app/browser angular
}

for framework in ${*:-vite next nuxt sveltekit astro angular}; do
    mkdir -p "$out/.work/$framework" && cp "$here/site.js" "$out/.work/$framework/"
    (cd "$out/.work/$framework" && $framework)
done
