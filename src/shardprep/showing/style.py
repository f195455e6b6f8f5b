"""The page's style sheet. The policy allows only this one, so no element has a style of its own."""

STYLE = """
:root { color-scheme: light dark; --page: #f3f4f6; --card: #fff; --ink: #1b1f27; --faint: #626b7a;
  --line: #dde0e6; --accent: #2b62c9; --special: #dfe8fb; --loss: #c9f0cf; --stripe: #7f8ba026; }
@media (prefers-color-scheme: dark) {
  :root { --page: #14161b; --card: #1e2128; --ink: #e4e7ec; --faint: #98a1b0; --line: #343944;
    --accent: #8db2f7; --special: #26375a; --loss: #1d4a2a; }
}
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 24px; max-width: 1400px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
h1, h2, p, dl, dd, figure { margin: 0; }
h1 { font-size: 24px; }
h2 { font: 600 13px ui-monospace, monospace; margin-bottom: 8px; }
dt, small, figcaption, footer, header p { color: var(--faint); }
dt, dd, h1, h2 { unicode-bidi: isolate; }
u { color: #c2410c; text-decoration: underline dotted; unicode-bidi: isolate; direction: ltr; }

header dl { display: flex; flex-wrap: wrap; margin: 10px 0; }
.totals { gap: 6px 32px; }
.totals dd { font-size: 19px; font-weight: 600; }
.options { gap: 2px 18px; font: 12px ui-monospace, monospace; }
.options div { display: flex; gap: 1ch; }

main { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr));
  gap: 12px; margin-top: 16px; }
article { min-width: 0; padding: 12px; overflow: hidden; background: var(--card);
  border: 1px solid var(--line); border-radius: 8px; }
article dl > div { display: flex; flex-wrap: wrap; column-gap: 1ch; margin-top: 3px;
  font-size: 12px; }
article dt small { font-size: 11px; }
.wide { grid-column: 1 / -1; }
.wide dl > div { display: grid; grid-template-columns: min(190px, 25%) minmax(0, 1fr);
  column-gap: 12px; margin-top: 8px; font-size: 14px; }
.wide dt { color: var(--ink); }
.wide dt small { display: block; }
footer { margin-top: 8px; font-size: 11px; font-style: italic; }

.pictures { display: flex; flex-wrap: wrap; gap: 8px; align-items: flex-start; }
figure { flex: 1 1 60px; min-width: 0; cursor: zoom-in; outline: 0; }
.wide figure { flex-basis: 200px; max-width: 440px; }
.wide figure:has(.small) { max-width: 200px; }
.pictures figure:focus { flex-basis: 100%; max-width: 1024px; cursor: auto; }
article:has(figure:focus) { grid-column: 1 / -1; }
figcaption { font-size: 12px; }
figcaption small { white-space: nowrap; }
figure:has(.small) small { display: block; }
.picture { position: relative; outline: 1px solid var(--line); }
.picture img { display: block; width: 100%; height: auto; max-height: 440px; object-fit: contain;
  background: var(--stripe); }
figure:focus img { max-height: 1024px; }
.small, figure:focus img, .heat { image-rendering: pixelated; }
.picture svg { position: absolute; inset: 0; width: 100%; height: 100%; fill: none; }
.picture path { vector-effect: non-scaling-stroke; }
.shade { stroke: #0003; stroke-width: 2; }
.grid { stroke: #fff7; }
.frame { stroke: #ff2d55; stroke-width: 2; }

.wave, .heat, .lane svg { display: block; width: 100%; fill: var(--accent); }
.wave { height: 64px; }
.heat { height: 130px; }
audio { display: block; width: 100%; height: 32px; margin-top: 4px; }
.lane { position: relative; margin-bottom: 2px; background: var(--stripe); }
.lane svg { height: 20px; opacity: .5; }
.lane span { position: absolute; inset: 2px 6px; font-size: 11px; }

.text, .tokens { white-space: pre-wrap; overflow: hidden auto; }
.text { max-height: 16em; }
.tokens, .numbers { font: 12.5px/1.7 ui-monospace, monospace; }
.tokens i { font-style: normal; }
.tokens i:nth-of-type(even) { background: var(--stripe); }
.tokens b, .tokens s, .tokens em { margin: 0 2px; padding: 1px 4px; border-radius: 4px;
  white-space: nowrap; unicode-bidi: isolate; }
.tokens b { background: var(--special); color: var(--accent); }
.tokens s { background: #c62828; color: #fff; text-decoration: none; }
.tokens em { color: var(--faint); }
mark { padding: 2px 0; background: var(--loss); color: inherit; }
.tokens mark b { background: none; }
"""
