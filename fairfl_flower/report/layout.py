"""What all pages share. Templates live in Python files, because Flower's bundle takes no others."""

from functools import cache
from typing import Any

from jinja2 import DictLoader, Environment, StrictUndefined

from fairfl_flower.report import formats
from fairfl_flower.report.charts import heat
from fairfl_flower.report.joining_template import JOINING
from fairfl_flower.report.results_template import RESULTS
from fairfl_flower.report.since_template import SINCE

# Up to so many sites each get a row somewhere on a page.
MAX_LISTED = 300

PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{% block title %}{% endblock %}</title>
<style>
* { box-sizing: border-box; print-color-adjust: exact; -webkit-print-color-adjust: exact }
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff; margin: 0 auto;
  max-width: 1120px; padding: 28px 20px 60px; overflow-wrap: break-word }
h1 { font-size: 1.75rem; line-height: 1.2; margin: 0 0 4px }
h2 { font-size: 1.25rem; margin: 40px 0 8px; padding-top: 16px; border-top: 1px solid #d9dee4 }
h3 { font-size: 1rem; margin: 20px 0 4px }
h2, h3, figure, tr { break-inside: avoid }
p, ul, ol, dl { max-width: 52rem; margin: 8px 0 }
ul, ol { padding-left: 1.4em }
li { margin: 4px 0 }
a { color: #0b5cad }
small { display: block; font-size: .75rem; font-weight: 400; line-height: 1.3 }
.quiet { color: #555e69 }
p.quiet, dl.quiet { font-size: .9rem }
.alert, .notice { max-width: 52rem; border-left: 4px solid #0072b2; background: #eef5fa;
  padding: 4px 14px; margin: 16px 0 }
.alert { border-color: #b3261e; background: #fdf0ee }
pre { white-space: pre-wrap; font-size: .85rem; margin: 8px 0 }
summary { cursor: pointer; margin: 10px 0; color: #0b5cad }
dl { display: grid; grid-template-columns: fit-content(35%) minmax(0, 1fr); gap: 4px 16px }
dt { font-weight: 600 }
dd { margin: 0 }
/* A shadow shows while there is more to the right. */
.wide { overflow-x: auto; margin: 12px 0; max-width: 100%;
  background: linear-gradient(#fff, #fff) right / 14px 100% no-repeat local,
    linear-gradient(to left, #0003, #0000) right / 14px 100% no-repeat scroll }
.beside { display: flex; flex-wrap: wrap; gap: 0 40px; align-items: flex-start }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .92rem }
th, td { padding: 6px 10px; text-align: right; border-bottom: 1px solid #e3e7eb; vertical-align: top }
td, td small { white-space: nowrap }
th { max-width: 14rem; font-weight: 600 }
thead th { vertical-align: bottom; border-bottom-color: #9aa3ad }
tr > :first-child { text-align: left; position: sticky; left: 0; background: #fff;
  min-width: 5rem; max-width: min(16rem, 38vw) }
.text { text-align: left; white-space: normal; min-width: 7rem; max-width: 30rem }
.heat td, .heat th { text-align: center; border: 2px solid #fff; padding: 4px 6px; vertical-align: middle }
.heat td { min-width: 4.8rem }
.heat thead th { max-width: 8rem }
.heat .undefined { background: #eceff2; color: #555e69; font-size: .8rem }
.heat .small { font-style: italic;
  background-image: repeating-linear-gradient(135deg, #8883 0 2px, #0000 2px 8px) }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(250px, 1fr)); gap: 8px 16px }
.charts > .whole { grid-column: 1 / -1 }
figure { margin: 0; min-width: 0 }
figcaption { font-size: .9rem; font-weight: 600; margin-top: 6px }
svg { display: block; width: 100%; max-width: 460px; font-size: 13px; fill: #555e69; overflow: visible }
svg .grid { stroke: #e3e7eb }
svg .line { fill: none; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round }
.legend { font-size: .85rem; max-width: none }
.legend span { display: inline-block; margin-right: 14px; max-width: 100% }
.legend i { display: inline-block; width: 16px; height: 4px; margin-right: 5px; vertical-align: middle }
svg.plot { max-width: 720px; min-width: 320px }
.sensor { margin: 10px 0 }
.sensor img { display: block; height: 80px; max-width: 100%; object-fit: contain; object-position: left;
  image-rendering: pixelated }
.better { color: #006b4e; font-weight: 600 }
.worse { color: #b3261e; font-weight: 600 }
.lead { max-width: 52rem; margin: 12px 0; padding: 2px 0 2px 14px; border-left: 4px solid #c5ccd4 }
.lead b { display: block }
.lead.finding { border-color: #b3261e }
.lead.finding b { font-size: 1.15rem; line-height: 1.3 }
.lead.open { border-color: #e69f00 }
.range { display: block; position: relative; width: 8.5rem; height: 12px; margin: 3px 0 2px auto;
  background: #eceff2; color: #0072b2 }
.range i, .range b, .range u { position: absolute; background: currentColor }
.range i { top: 5px; height: 2px }
.range b { top: 1px; width: 10px; height: 10px; margin-left: -5px; border-radius: 50% }
.range u { left: 50%; height: 12px; width: 1px; color: #1b1f24 }
.better .range, .worse .range { color: inherit }
.joining .range { width: 13rem }
.two-class tr > :first-child { width: 12rem }
.total > * { border-bottom-color: #9aa3ad }
svg.square { max-width: 340px }
.lead, .alert, .notice { break-inside: avoid }
h2, h3, summary { break-after: avoid }
@media print {
  body { font-size: 13px; padding: 0 }
  .wide { overflow: visible; background: none }
  .wide:not(:has(tr:nth-child(12))) { break-inside: avoid }
  table { font-size: 10px }
  small { font-size: 8.5px }
  th, td { padding: 3px 4px }
  tr > :first-child { position: static; min-width: 0 }
  .heat td, .heat th { padding: 2px; min-width: 0 }
  .range { width: 5.5rem }
  .joining .range { width: 10rem }
  .two-class tr > :first-child { width: 7rem }
  .charts { grid-template-columns: repeat(auto-fill, minmax(160px, 1fr)) }
  figcaption { font-size: 11px }
  .heat .undefined { font-size: inherit }
}
@media screen and (max-width: 860px) { .joining .range { width: 8.5rem } }
@media screen and (max-width: 600px) {
  body { padding: 20px 14px 40px }
  th, td { padding: 6px }
  .range { width: 5.5rem }
  .joining, .two-class { font-size: .8rem }
  .joining th, .joining td { padding: 6px 3px; min-width: 0; white-space: normal }
  .joining small { font-size: .66rem; white-space: normal }
  .joining .range { width: 5rem }
  dl { display: block }
  dd { margin-bottom: 6px }
  svg.plot { font-size: 16px }
}
</style>
</head>
<body>
<h1>{{ self.title() }}</h1>
{% block body %}{% endblock %}
</body>
</html>
"""

PARTS = """
{% macro axes(x, y) %}
{% for at, text in y.ticks %}
<path class="grid" d="M{{ x.start }},{{ at }}H{{ x.end }}"/>
<text x="{{ x.start - 6 }}" y="{{ at }}" dy="4" text-anchor="end">{{ text }}</text>
{% endfor %}
{% for at, text in x.ticks %}
<path class="grid" d="M{{ at }},{{ y.start + 4 }}V{{ y.end }}"/>
<text x="{{ at }}" y="{{ y.start + 18 }}" text-anchor="middle">{{ text }}</text>
{% endfor %}
{% endmacro %}

{% macro legend(colours) %}
<p class="legend">
{% for name, colour in colours.items() if name %}
<span><i style="background:{{ colour }}"></i>{{ name }}</span>
{% endfor %}
</p>
{% endmacro %}

{% macro figure(shown) %}
<div class="charts">
{% for chart in shown.charts %}
<figure>
{% if chart.title %}<figcaption>{{ chart.title }}</figcaption>{% endif %}
<svg viewBox="0 0 320 204" role="img" aria-label="{{ shown.title }} {{ chart.title }} by round">
{{ axes(chart.x, chart.y) }}
<text x="178" y="200" text-anchor="middle">round</text>
{% if chart.band %}<polygon points="{{ chart.band }}" fill="#9aa3ad" opacity=".35"/>{% endif %}
{% for name, colour, path in chart.lines %}
<path class="line" stroke="{{ colour }}" d="{{ path }}"
  {%- if " " not in path %} style="stroke-width:7"{% endif %}>
<title>{{ name }}</title></path>
{% endfor %}
</svg>
</figure>
{% endfor %}
</div>
{{ legend(shown.colours) }}
{% if shown.caption %}<p class="quiet">{{ shown.caption }}</p>{% endif %}
{% endmacro %}

{% macro glossary(task) %}
{% if task == "findings" %}
<dt>Group</dt><dd>Those who have a finding, divided by any attributes such as sex.</dd>
<dt>TPR</dt><dd>True-positive rate: the sensitivity in a group.</dd>
<dt>Accuracy</dt><dd>The share of all present findings that are found. It counts no false alarm.</dd>
<dt>Balanced accuracy</dt><dd>Accuracy as if all findings were equally common.</dd>
{% elif task == "masks" %}
<dt>Group</dt><dd>The images with one size of lesion or none, divided by any attributes such as sex.</dd>
<dt>TPR</dt><dd>For masks, a group's mean Dice.</dd>
<dt>Accuracy</dt><dd>The mean Dice of all a site's images, those without a lesion included.</dd>
<dt>Balanced accuracy</dt><dd>Accuracy as if all sizes of lesion, and none, were equally common.</dd>
{% else %}
<dt>Group</dt><dd>A class, or a class together with attributes such as sex.</dd>
<dt>TPR</dt><dd>True-positive rate: the share of a group's examples that the model gets right.</dd>
<dt>Accuracy</dt><dd>The share of all a site's examples that it gets right. Large groups dominate it.</dd>
<dt>Balanced accuracy</dt><dd>Accuracy as if all classes were equally common.</dd>
{% endif %}
<dt>WTPR, BTPR</dt><dd>The TPR of a site's worst and best served group. Higher is better.</dd>
<dt>TPRD</dt><dd>The gap between those two. Lower is fairer.</dd>
<dt>TPRSD</dt><dd>The standard deviation of a site's TPRs. Lower is fairer.</dd>
{% endmacro %}
"""


def render(template: str, **values: Any) -> str:
    return _compiled(template).render(values)


def compile_ahead(*templates: str) -> None:
    """Before forking, so that each run of a comparison need not."""
    for template in templates:
        _compiled(template)
    for name in _environment().list_templates():
        _environment().get_template(name)


@cache
def _compiled(template: str) -> Any:
    return _environment().from_string(template)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=DictLoader(
            {"page": PAGE, "parts": PARTS, "results": RESULTS, "joining": JOINING, "since": SINCE}
        ),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for each in ("counted", "interval", "listed", "percent", "plain", "share", "signed", "size", "score"):
        environment.filters[each] = getattr(formats, each)
    environment.filters |= {"heat": heat, "score_interval": formats.score_interval}
    return environment
