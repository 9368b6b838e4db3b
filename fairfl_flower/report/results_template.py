"""The findings and tables of a run's report, and the page that holds nothing else."""

RESULTS = r"""
{% import "parts" as parts %}
{% macro lead() %}
{% for each in statements %}
<p class="lead {{ each.kind }}"><b>{{ each.headline }}</b> {{ each.detail }}</p>
{% endfor %}
{% endmacro %}

{% macro share(tally) %}
{% if not tally %}<td class="quiet">not shown</td>
{% elif not tally.n %}<td class="quiet">no cases</td>
{% else %}{% set low, high = tally.interval() %}
<td><b>{{ tally.rate|percent(0) }}%</b> <span class="quiet">{{ tally.correct }} of {{ tally.n }}</span>
<span class="range"><i style="left:{{ low|percent }}%;width:{{ (high - low)|percent }}%"></i>
<b style="left:{{ tally.rate|percent }}%"></b></span>
<small class="quiet">{{ [low, high]|interval(0) }}</small></td>
{% endif %}
{% endmacro %}

{% macro figure(figures, key, as_percent=false) %}
{% if not figures or figures[key] is none %}<td class="quiet">&ndash;</td>
{% elif as_percent %}
<td>{{ figures[key]|percent(0) }}%<small class="quiet">{{ figures.ci.get(key)|interval(0) }}</small></td>
{% else %}
<td>{{ figures[key]|score }}<small class="quiet">{{ figures.ci.get(key)|score_interval }}</small></td>
{% endif %}
{% endmacro %}

{% macro findings_table(title, rows, of_any=false) %}
<div class="wide"><table class="two-class">
<thead><tr><th>{{ title }}</th>
{% if of_any %}
<th>Under-diagnosis<small>ill, yet called free of all</small></th>
<th>False alarms<small>well, yet given a finding</small></th>
{% else %}<th>Sensitivity</th><th>Specificity</th><th>PPV</th><th>NPV</th>{% endif %}
<th>AUC</th></tr></thead>
{% for name, row in rows %}
<tr><th>{{ name }}</th>
{% for outcome in results.naming.classes|reverse %}{% set tally = row.tallies.get(outcome) %}
{{ share(tally.missed if tally and of_any else tally) }}
{% endfor %}
{% if not of_any %}{{ figure(row.figures, "ppv", true) }}{{ figure(row.figures, "npv", true) }}{% endif %}
{{ figure(row.figures, "auc") }}</tr>
{% endfor %}
</table></div>
{% endmacro %}

{% macro masks_table(title, rows) %}
{% set sizes = results.naming.classes %}
{% macro dice(tally) %}
{% if tally and tally.n %}
<td style="{{ tally.rate|heat }}"><b>{{ tally.rate|percent(0) }}%</b>
<small>{{ tally.interval()|interval(0) }}</small><small>{{ tally.n|counted("image") }}</small></td>
{% else %}<td class="undefined">{{ "no cases" if tally else "not shown" }}</td>{% endif %}
{% endmacro %}
<div class="wide"><table class="heat">
<thead><tr><th>{{ title }}</th><th>Dice<small>any lesion</small></th>
{% for name in sizes[1:] %}<th>Dice<small>{{ name }}</small></th>{% endfor %}
<th>Left unmarked<small>{{ sizes[0] }}</small></th></tr></thead>
{% for name, row in rows %}
<tr><th>{{ name }}</th>{{ dice(row.over(sizes[1:])) }}
{% for size in sizes[1:] + sizes[:1] %}{{ dice(row.tallies.get(size)) }}{% endfor %}</tr>
{% endfor %}
</table></div>
{% endmacro %}

{% macro each_finding() %}
<h2>Each finding</h2>
<p>{{ how_decided or "A finding is called above a probability of 50%; decision can fit thresholds." }}
Examples for which a finding is not known are left out.</p>
{% for each in results.findings[:max_rows] %}
{% if each.rows %}{{ findings_table(each.title, each.rows.items()) }}{% endif %}
{% if each.rows|length < results.naming.outputs|length %}<p class="quiet">
{{ (results.naming.outputs|length - each.rows|length)|counted("finding") }} cannot be shown.</p>{% endif %}
{% endfor %}
{% for name, tables in results.within_findings.items() if tables %}
<details><summary>“{{ name }}” by {{ tables|map(attribute="title")|listed }}</summary>
{% for each in tables %}{{ findings_table(each.title, each.rows.items()) }}{% endfor %}</details>
{% endfor %}
{% endmacro %}

{% macro two_class_table(title, rows) %}
{% set figures = rows|map("last")|map(attribute="figures")|select|list %}
{% set scored = figures|selectattr("comparator")|list %}
<div class="wide"><table class="two-class">
<thead><tr><th>{{ title }}</th>
<th>Sensitivity<small>“{{ results.naming.outcome(results.positive) }}” found</small></th>
<th>Specificity<small>“{{ results.naming.outcome(results.negative) }}” cleared</small></th>
<th>PPV</th><th>NPV</th><th>AUC</th>
{% if scored %}<th>AUC where scored<small>model, {{ results.summary.comparator }}</small></th>{% endif %}
<th>Brier</th><th>Mean risk<small>observed</small></th></tr></thead>
{% for name, row in rows %}{% set own = row.figures %}
<tr><th>{{ name }}</th>
{{ share(row.tallies.get(results.positive)) }}{{ share(row.tallies.get(results.negative)) }}
{{ figure(own, "ppv", true) }}{{ figure(own, "npv", true) }}{{ figure(own, "auc") }}
{% if scored %}{% set other = own and own.comparator %}
{% if other and other.auc is not none %}
<td>{{ other.model_auc|score }}, {{ other.auc|score }}<small class="quiet">{{ other.n }} examples</small></td>
{% else %}<td class="quiet">&ndash;</td>{% endif %}
{% endif %}
{{ figure(own, "brier") }}
{% if own and own.calibration %}
<td>{{ own.calibration.predicted|percent(0) }}%
<small class="quiet">{{ own.calibration.observed|percent(0) }}%</small></td>
{% else %}<td class="quiet">&ndash;</td>{% endif %}
</tr>
{% endfor %}
</table></div>
{% endmacro %}

{% macro class_table(title, rows) %}
{% set classes = results.naming.classes %}
<div class="wide"><table class="heat">
<thead><tr><th>{{ title }}</th>
{% for name in classes[:max_rows] %}<th>{{ results.naming.outcome(name) }}</th>{% endfor %}</tr></thead>
{% for name, row in rows %}
<tr><th>{{ name }}</th>
{% for outcome in classes[:max_rows] %}{% set tally = row.tallies.get(outcome) %}
{% if tally and tally.n %}
<td style="{{ tally.rate|heat }}"><b>{{ tally.rate|percent(0) }}%</b>
<small>{{ tally.interval()|interval(0) }}</small><small>{{ tally.correct }} of {{ tally.n }}</small></td>
{% else %}<td class="undefined">{{ "no cases" if tally else "not shown" }}</td>{% endif %}
{% endfor %}</tr>
{% endfor %}
</table></div>
{% if classes|length > max_rows %}<p class="quiet">The first {{ max_rows }} of {{ classes|length }}
classes.</p>
{% endif %}
{% endmacro %}

{% macro rows_table(title, rows) %}
{% if results.summary.task == "findings" %}{{ findings_table(title, rows, true) }}
{% elif results.summary.task == "masks" %}{{ masks_table(title, rows) }}
{% else %}{{ (two_class_table if results.positive else class_table)(title, rows) }}{% endif %}
{% endmacro %}

{% macro table(shown, names) %}
{% set rows = [] %}{% for name in names %}{{ rows.append((name, shown.rows[name])) or "" }}{% endfor %}
{{ rows_table(shown.title, rows) }}
{% endmacro %}

{% macro pooled(always=false) %}
{% set task = results.summary.task %}
{% if task == "findings" %}{{ each_finding() }}{% endif %}
{% if results.overall and (always or results.positive or results.attributes or task == "masks") %}
<h2>The groups,
{{ "on the one test set" if results.summary.shared_test_set else "pooled over the sites" }}</h2>
<p>{{ {"findings": "Whether the model names any finding", "masks": "The mean Dice"}.get(task,
"The share of each class that the model gets right") }}, with its 95% interval. Compare within a column.
{{ how_decided or "" }}</p>
{{ rows_table("Group", [("Everyone", results.overall)]) }}
{% for each in results.attributes %}
<h3>By {{ each.title }}</h3>
{% if each.rows %}{{ table(each, each.rows) }}{% else %}<p>No cell can be shown.</p>{% endif %}
{% endfor %}
{% if results.crossing %}
<details><summary>Each combination of {{ results.crossing.title }}</summary>
{{ table(results.crossing, (results.crossing.rows|list)[:10 * max_rows]) }}</details>
{% endif %}
{% if calibration and calibration.bins %}{% set x, y = axes %}
<h3>Can the probabilities be read as risks?</h3>
<figure><p>If they can, the dots lie near the dashed line. Each is a band of examples with a similar predicted
risk of “{{ results.naming.outcome(results.positive) }}”, and its bar is the 95% interval.</p>
<svg class="square" viewBox="0 0 320 306" role="img" aria-label="Observed against predicted risk">
{{ parts.axes(x, y) }}
<text x="178" y="302" text-anchor="middle">Predicted, %</text>
<text transform="translate(12,138) rotate(-90)" text-anchor="middle">Observed, %</text>
<path stroke="#555e69" stroke-dasharray="4 4" d="M{{ x.start }},{{ y.start }}L{{ x.end }},{{ y.end }}"/>
{% for band in calibration.bins %}{% set at = x.at(100 * band.predicted) %}
{% if band.ci %}
<path stroke="#0072b2" d="M{{ at }},{{ y.at(100 * band.ci[0]) }}V{{ y.at(100 * band.ci[1]) }}"/>
{% endif %}
<circle cx="{{ at }}" cy="{{ y.at(100 * band.observed) }}" r="4" fill="#0072b2"/>
{% endfor %}
</svg></figure>
{% endif %}
{% endif %}
{% endmacro %}

{% macro glossary() %}
<dt>Gap</dt><dd>It is always between examples of one
{{ "size of lesion" if results.summary.task == "masks" else "class" }}.
It is stated as a finding only if it survives an
interval and an exact test that allow for every comparison that was made. The cases that would settle one give
a chance of 4 in 5, if the gap is real. Several examples of one patient make all this look surer than it
is.</dd>
{% if results.positive %}
<dt>Sensitivity</dt><dd>The share of the true cases that the model finds.</dd>
<dt>Specificity</dt><dd>The share of the others that it clears. The rest are false alarms.</dd>
<dt>PPV, NPV</dt><dd>How often it is right when it raises an alarm, and when it does not.</dd>
<dt>AUC</dt><dd>How often it gives a true case a higher risk than another example.</dd>
{% if results.findings %}
<dt>Under-diagnosis</dt><dd>The share of the examples with a finding for which the model names none. Naming
the wrong one counts as a miss of that finding, but not here.</dd>
{% else %}
<dt>Brier</dt><dd>The mean squared error of its probabilities. Lower is better.</dd>
{% endif %}
{% elif results.summary.task == "masks" %}
<dt>Dice</dt><dd>Twice the overlap of the drawn and the true mask, over the sum of their areas; the mean over
the images. An image without a lesion scores 100% if it is left unmarked and otherwise 0, and is counted
apart.</dd>
<dt>Lesion size</dt><dd>Small is under 2% of the image, and large is 10% or more.</dd>
{% endif %}
{% endmacro %}
"""

SHAREABLE_PAGE = r"""
{% extends "page" %}
{% block title %}{{ title }}{% endblock %}
{% block body %}
{% import "results" as show with context %}
<p class="quiet">{{ about }} · {{ how_tested }} · a copy for sharing</p>
{% if lacking %}
<div class="alert"><p>The figures lack some or all test examples of {{ lacking|counted("site") }}.</p></div>
{% endif %}
{% import "since" as since %}
{% if against %}{{ since.verdict(against, verdict) }}{% endif %}
{{ show.lead() }}
<div class="notice"><p>Cells of under {{ min_count }} test examples are not shown. Nor are enough of the
others that none can be found by subtraction. A gap that involves such a cell is left out, so the full report
may state findings that this copy does not.</p></div>
{{ show.pooled(always=true) }}
<h2>Each site</h2>
{% if site_names %}{{ show.table(results.sites, site_names) }}
<p class="quiet">Sites with nothing to show are left out.</p>
{% else %}<p>No site can be shown without giving a small cell away.</p>{% endif %}
<h2>How to read this</h2>
<dl class="quiet">{{ show.glossary() }}
<dt>Sharing</dt><dd>This copy hides how many examples a small cell holds. It does not hide how few of a large
cell were misjudged, and it is no guard against a reader who has other counts of the same patients.</dd></dl>
<h2>Privacy</h2>
<ul>{% for sentence in privacy %}<li>{{ sentence }}</li>{% endfor %}</ul>
{% if provenance %}{{ since.provenance(provenance, 0) }}{% endif %}
{% endblock %}
"""
