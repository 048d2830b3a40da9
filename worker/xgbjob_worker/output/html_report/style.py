"""The page's style sheet. Cards flow into as many columns as fit, and colours follow the reader's theme."""

STYLE = """
:root { color-scheme: light dark; --ink: light-dark(#1c2430, #e4e8ee); --soft: light-dark(#5d6877, #9aa5b4);
  --line: light-dark(#dfe3e9, #333c49); --card: light-dark(#fff, #1b212b); --blue: #3b82f6;
  --orange: #f97316; --green: #16a34a; --red: light-dark(#dc2626, #f87171);
  --violet: light-dark(#7c3aed, #a78bfa); --teal: #0ea5b7 }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: light-dark(#f4f6f9, #11151c);
  max-width: 1120px; margin: 0 auto; padding: 24px 16px; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 26px } h2 { margin: 24px 0 10px; font-size: 19px }
h3 { margin: 0 0 8px; font-size: 15px } header p { margin: 2px 0 16px }
header p, th, small { color: var(--soft); font-weight: normal }
section > small { display: block; margin-top: 8px }
.cards { display: flex; flex-wrap: wrap; gap: 14px; margin-bottom: 14px }
section, .notice { background: var(--card); border: 1px solid var(--line); border-radius: 8px;
  padding: 14px 16px; box-sizing: border-box; min-width: 0 }
.third { flex: 1 1 max(320px, 30%) } .half { flex: 1 1 max(440px, 45%) } .full { flex: 1 1 100% }
.notice { border-left: 4px solid var(--orange) } .failure { border-left-color: var(--red) }
.scroll { overflow: auto; max-height: 660px }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { text-align: left; padding: 3px 12px 3px 0; vertical-align: top }
tr > :last-child { padding-right: 0 }
th { position: sticky; top: 0; background: var(--card); vertical-align: bottom; overflow-wrap: normal }
tr > :first-child { min-width: 6.5em } .facts td:first-child { width: 32%; color: var(--soft) }
.facts td:first-child { overflow-wrap: break-word }
.figures tr > :not(:first-child) { text-align: right } .figures td:not(:first-child) { white-space: nowrap }
.figures tr + tr td { border-top: 1px solid var(--line) }
td:has(.bar) { width: 40%; vertical-align: middle } samp { white-space: pre-wrap; font-size: 12px }
.bars td:nth-child(2) { white-space: nowrap; text-align: right }
.bar { height: 10px; min-width: 1px; border-radius: 2px; background: var(--blue) }
.figures td:has(.heat) { padding: 1px } .heat { padding: 2px 8px; border-radius: 3px;
  background: color-mix(in srgb, var(--blue) var(--share), transparent) }
figure { margin: 0 }
svg { display: block; width: 100%; max-width: 500px; margin: 0 auto; font-size: 12px;
  overflow: visible }
svg text { fill: var(--soft) } svg line { stroke: var(--line) }
svg polyline { fill: none; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round;
  stroke: currentColor }
svg circle, svg rect, svg g text { fill: currentColor } svg circle { stroke: var(--card) }
svg g line, svg .guide polyline { stroke: currentColor; stroke-width: 1; stroke-dasharray: 4 3 }
.legend { display: flex; flex-wrap: wrap; justify-content: center; gap: 0 14px; font-size: 13px }
.train, .series0 { color: var(--blue) } .validation, .series1 { color: var(--orange) }
.test, .series2 { color: var(--violet) } .best, .series3 { color: var(--green) }
.recovery, .series4 { color: var(--red) } .series5 { color: var(--teal) } .guide { color: var(--soft) }
@media (max-width: 480px) { body { padding: 16px 8px } section { padding: 12px 10px }
  table { font-size: 12px }
  th, td { padding-right: 7px } tr > :first-child { min-width: 5.5em } td:has(.bar) { width: 30% }
  .figures td:not(:first-child) { white-space: normal; overflow-wrap: normal } }
@media print { .scroll { max-height: none } section { break-inside: avoid } }
"""
