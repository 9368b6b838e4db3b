"""The markup of the gain or loss from joining, and the shareable page of a comparison."""

JOINING = r"""
{% macro row(shown, place) %}{% set site = shown.places[place] %}
<tr{% if place is none %} class="total"{% endif %}><th>{{ "All sites" if place is none else place }}
{% if not shareable %}<small class="quiet">{{ site.examples|counted("example") }}</small>{% endif %}</th>
{% for measure, reach in shown.reaches.items() %}
{% if measure in site.changes %}
{% set change = site.changes[measure] %}{% set low, high = change.interval() %}
{% set verdict = change.verdict() %}
<td class="{{ verdict if verdict != 'not settled' }}">
{{ change.size|signed }}{{ "" if change.is_paired else "*" }} {{ verdict if verdict != "not settled" }}
<span class="range"><u></u>
<i style="left:{{ (0.5 + low / 2 / reach)|percent }}%;
  width:{{ ((high - low) / 2 / reach)|percent }}%"></i>
<b style="left:{{ (0.5 + change.size / 2 / reach)|percent }}%"></b></span>
<small class="quiet">{{ low|signed }} to {{ high|signed }}</small>
<small class="quiet">{{ in_units(change.alone, measure) }} →
{{ in_units(change.joined, measure) }}</small>
{% if measure == "wtpr" %}<small class="quiet">{{ site.worst_groups|unique|join(" → ") }}</small>{% endif %}
</td>
{% else %}<td class="quiet">&ndash;</td>{% endif %}
{% endfor %}</tr>
{% endmacro %}

{% macro table(shown, places) %}
<div class="wide"><table class="joining">
<thead><tr><th>Site</th>
{% for title in shown.measures.values() %}<th>{{ title }}</th>{% endfor %}</tr></thead>
{% for place in places %}{{ row(shown, place) }}{% endfor %}
</table></div>
{% endmacro %}

{% macro all_sites(shown) %}
<div class="charts">
{% for measure, title in shown.measures.items() if shown.changes(measure) %}
{% set changes = shown.changes(measure) %}
<figure><figcaption>{{ title }}, {{ changes|length|counted("site") }}</figcaption>
<svg viewBox="0 0 320 176" role="img" aria-label="Each site's change in {{ title }}">
{% for points in (-100, -50, 0, 50, 100) %}
<path {{ 'class="grid"'|safe if points else 'stroke="#1b1f24"'|safe }} d="M48,{{ 88 - 0.8 * points }}H308"/>
<text x="42" y="{{ 92 - 0.8 * points }}" text-anchor="end">{{ "%+d"|format(points) if points else 0 }}</text>
{% endfor %}
{% for name, change in changes[::1 + changes|length // max_listed] %}{% set low, high = change.interval() %}
{% set x = (48 + 260 * (loop.index - 0.5) / loop.length)|round(1) %}
{% set colour = {"better": "#006b4e", "worse": "#b3261e"}.get(change.verdict(), "#0072b2") %}
<path stroke="{{ colour }}" opacity=".25"
  d="M{{ x }},{{ (88 - 80 * low)|round(1) }}V{{ (88 - 80 * high)|round(1) }}"/>
<circle cx="{{ x }}" cy="{{ (88 - 80 * change.size)|round(1) }}" r="1.8" fill="{{ colour }}"/>
{% endfor %}
</svg></figure>
{% endfor %}
</div>
{% endmacro %}

{% macro section(title, methods) %}
<h2>Is joining worth it?{{ " " ~ title if title }}</h2>
{% for shown in methods if shown.places %}{% set names = shown.rows %}
{% if methods|length > 1 %}<h3>With {{ shown.strategy }}</h3>{% endif %}
{% for each in shown.statements() %}
<p class="lead {{ each.kind }}"><b>{{ each.headline }}</b> {{ each.detail }}</p>
{% endfor %}
{% if names|length > max_rows %}{{ all_sites(shown) }}
<p>The charts run from the greatest loss to the greatest gain. The table has the {{ max_rows }} sites that
come nearest to a sure loss.</p>
{% endif %}
{{ table(shown, [none] * (none in shown.places) + names[:max_rows]) }}
{% if max_rows < names|length <= max_listed %}
<details><summary>The other {{ (names|length - max_rows)|counted("site") }}</summary>
{{ table(shown, shown.sites|select("in", names[max_rows:])) }}</details>
{% endif %}
{% else %}
<p>Every site has a group that is too small to be shown.</p>
{% endfor %}
<p class="quiet">Each figure is the change from training alone to joining, in points, with its 95% interval;
right of the line is a gain. A point of AUC is 0.01. “Worst group” is the share that the model gets right of
whichever group it serves worst, named below it. Where one class is rare, a model that never finds it is
accurate, so read the AUC and the worst group first. The intervals pair the two models on the same test
examples, by fold or else by seed. Those marked * had too few of either, and are the wider, unpaired
ones.
{{ "" if shareable else "joining.csv has every site." }}</p>
{% endmacro %}
"""

SHAREABLE_COMPARISON = r"""
{% extends "page" %}
{% block title %}Methods compared{{ " on " ~ dataset if dataset }}{% endblock %}
{% block body %}
{% import "joining" as joining with context %}
<p class="quiet">{{ seeds|length|counted("seed") }} · a copy for sharing</p>
{% if comparison.not_completed %}
<div class="alert"><p>{{ comparison.not_completed|length|counted("run") }} did not complete.</p></div>
{% endif %}
<div class="notice"><p>This copy gives no counts, and leaves out each site that has a group of under
{{ min_count }} test examples. The full report may name sites that this copy does not.</p></div>
{% for title, rows in comparison.tables.items() %}
{% if joinings[title] %}{{ joining.section(title, joinings[title]) }}{% endif %}
<h2>{{ title or "Results" }}</h2>
<p>Test results in %: the mean over seeds, with its 95% interval. Each site counts once,
but for the pooled AUC.</p>
<div class="wide"><table>
<thead><tr><th>Method</th>{% for heading in rates.values() %}<th>{{ heading }}</th>{% endfor %}</tr></thead>
{% for row in rows %}
<tr><th>{{ row.entry.strategy }}</th>
{% for metric in rates %}{% set value = row.result(metric).value %}
<td>{{ (value and value.mean)|percent }}
<small class="quiet">{{ (value and value.interval)|interval }}</small></td>
{% endfor %}</tr>
{% endfor %}
</table></div>
{% endfor %}
{% endblock %}
"""
