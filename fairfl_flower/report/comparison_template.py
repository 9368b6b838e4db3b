"""The words and markup of a comparison's report."""

COMPARISON_PAGE = r"""
{% extends "page" %}
{% block title %}
Methods compared{{ " on " ~ shared["dataset.name"] if "dataset.name" in shared }}
{%- endblock %}
{% block body %}
{% import "parts" as parts %}
{% import "joining" as joining with context %}
{% macro head(first) %}
<thead><tr><th>Method</th><th>{{ first }}</th>
{% for heading in rates.values() %}<th>{{ heading }}</th>{% endfor %}</tr></thead>
{% endmacro %}
<p class="quiet">{{ (comparison.tables.values()|first)|length|counted("method") }} ·
{{ "seed " ~ seeds[0] if seeds|length == 1 else "seeds %d to %d"|format(seeds[0], seeds[-1]) }} ·
{{ comparison.manifest.runs|length|counted("run") }}</p>
{% if comparison.not_completed %}
<div class="alert"><p><b>{{ comparison.not_completed|length|counted("run") }} did not complete.</b>
The figures cover only the others, which can flatter a method that fails on its hard seeds.</p>
{% for run, reason in (comparison.not_completed.items()|list)[:20] %}
<pre><b>{{ run }}</b>: {{ reason|truncate(500) }}</pre>
{% endfor %}
{% if comparison.not_completed|length > 20 %}<p>These are the first 20.</p>{% endif %}
</div>
{% endif %}
{% for title, methods in joinings.items() if methods %}{{ joining.section(title, methods) }}{% endfor %}
{% if comparison.smallest_cell < min_count %}
<div class="alert"><p><b>Some figures here are of under {{ min_count }} test examples</b>, which can tell of
single patients. To share the results, use report-shareable.html.</p></div>
{% endif %}
{% if comparison.caveats %}
<div class="notice">{% for sentence in comparison.caveats %}<p>{{ sentence }}</p>{% endfor %}</div>
{% endif %}

{% for title, rows in comparison.tables.items() %}
<h2>{{ title or "Results" }}</h2>
<p>Test results in %: the mean over seeds, with its 95% interval.</p>
<div class="wide"><table>
{{ head("Seeds") }}
{% for row in rows %}
<tr><th>{{ row.entry.strategy }}</th><td>{{ row.completed|length }}</td>
{% for metric in rates %}{% set value = row.result(metric).value %}
<td>{{ (value and value.mean)|percent }}
<small class="quiet">{{ (value and value.interval)|interval }}</small></td>
{% endfor %}</tr>
{% endfor %}
</table></div>

{% set rivals = rows|selectattr("baseline")|list %}
{% if rivals %}
<h3>Against {{ rivals[0].baseline.entry.strategy }}</h3>
<p>The difference on the same seeds, in percentage points, with its 95% interval.</p>
<div class="wide"><table>
{{ head("Pairs") }}
{% for row in rivals %}
<tr><th>{{ row.entry.strategy }}</th>
<td>{{ row.completed|select("in", row.baseline.completed)|list|length }}</td>
{% for metric in rates %}{% set result = row.result(metric) %}{% set difference = result.difference %}
<td class="{{ result.verdict if result.verdict in ('better', 'worse') }}">
{{ difference.mean|signed if difference else "undefined" }}
<small class="quiet">{{ ((difference and difference.interval) or [])|map("signed")|join(" to ") }}</small>
<small>{{ result.verdict or "no verdict" }}</small></td>
{% endfor %}</tr>
{% endfor %}
</table></div>
{% endif %}

{% set plot = plots[title] %}
{% if plot %}
<h3>Accuracy against the worst group</h3>
<p>Up and to the right is better. The solid lines are the 95% intervals.</p>
<div class="wide">
<svg class="plot" viewBox="0 0 600 340" role="img" aria-label="Accuracy against the worst site's WTPR">
{{ parts.axes(plot.x, plot.y) }}
<text x="238" y="334" text-anchor="middle">Accuracy, %</text>
<text transform="translate(14,154) rotate(-90)" text-anchor="middle">Worst site's WTPR, %</text>
{% for mark in plot.marks %}
<g stroke="{{ mark.colour }}" fill="none">
<path opacity=".5" stroke-width="2"
  d="M{{ mark.x[1] }},{{ mark.y[0] }}H{{ mark.x[2] }}M{{ mark.x[0] }},{{ mark.y[1] }}V{{ mark.y[2] }}"/>
<path stroke-dasharray="1 3" d="M{{ mark.x[0] }},{{ mark.y[0] }}H420L438,{{ mark.label_y }}"/></g>
{% endfor %}
{% for mark in plot.marks %}
<g class="mark"><title>{{ mark.name }}</title>
<circle cx="{{ mark.x[0] }}" cy="{{ mark.y[0] }}" r="5.5" fill="{{ mark.colour }}" stroke="#fff"/>
<circle cx="442" cy="{{ mark.label_y }}" r="4" fill="{{ mark.colour }}"/>
<text x="450" y="{{ mark.label_y }}" dy="4" fill="#1b1f24">{{ mark.name|truncate(20, true, "…", 0) }}</text>
</g>
{% endfor %}
</svg></div>
{% endif %}

<h3>Cost of a run</h3>
<div class="wide"><table>
<thead><tr><th>Method</th><th>Seconds</th><th>To the sites</th><th>From the sites</th>
<th>Sealing, of bytes</th><th>Sealing, of time</th></tr></thead>
{% for row in rows if row.completed %}
<tr><th>{{ row.entry.strategy }}</th>{% for cell in costs(row) %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}
</table></div>

<details><summary>Each method's own settings, and each run's report</summary>
<div class="wide"><table>
<thead><tr><th>Method</th><th class="text">Settings</th><th class="text">Reports by seed</th></tr></thead>
{% for row in rows %}
<tr><th>{{ row.entry.strategy }}</th><td class="text">
{% for key, value in row.entry.settings.items() %}<small>{{ key }}: {{ value }}</small>{% endfor %}
</td><td class="text">
{% for seed in seeds if row.entry.run(seed) in reports %}
<a href="./{{ row.entry.run(seed)|urlencode }}/report.html">{{ seed }}</a>
{% endfor %}
</td></tr>
{% endfor %}
</table></div></details>
{% endfor %}

{% if comparison.notes %}
<h2>About the data</h2>
<div class="notice">{% for note in comparison.notes %}<p>{{ note }}</p>{% endfor %}</div>
{% endif %}

<h2>How to read this</h2>
<dl class="quiet">
<dt>Verdict</dt><dd>Better or worse when the difference's interval leaves out zero; else within seed noise,
which does not mean equal. Of 20 verdicts on methods that do not differ, about one says that they do.
With too few seeds there is none.</dd>
<dt>Seed</dt><dd>It fixes the split, the sensor noise and the starting model, alike for all methods.
The intervals cover the seeds, not other data.</dd>
<dt>Over sites</dt><dd>Worst site's WTPR is the lowest TPR of any group at any site. The others are means in
which each site counts once, but for the AUC of all examples pooled. comparison.csv has each site.</dd>
{{ parts.glossary(comparison.task) }}
<dt>A smaller gap</dt><dd>It can also come from serving the best group worse. Read it beside WTPR.</dd>
<dt>Cost</dt><dd>Means over seeds. Runs that go at once slow each other. Sealing time is the server's.</dd>
</dl>
<details><summary>The settings that all runs share</summary>
<pre>{% for key, value in (shared.items()|list)[:200] if value is not none %}{{ key }}: {{ value }}
{% endfor %}</pre>
{% if shared|length > 200 %}<p class="quiet">comparison.json has the rest.</p>{% endif %}
</details>
{% endblock %}
"""
