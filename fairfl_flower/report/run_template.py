"""The words and markup of a run's report."""

RUN_PAGE = r"""
{% extends "page" %}
{% block title %}{{ run.method }} on {{ run.dataset }}{% endblock %}
{% block body %}
{% import "parts" as parts %}
{% import "since" as since %}
{% import "results" as show with context %}
{% macro cell_in_words(each) %}
<li><b>Group “{{ each.group }}” at {{ each.sites|listed }}:</b> the model gets
{{- " about" if run.sites[each.sites[0]].count_noise }} {{ each.cell.correct }} of
{{ each.cell.n|counted("test example") }} right.<br>That is <b>{{ each.cell.tpr|percent }}%</b>, and the true
rate is likely {{ each.cell.ci|interval(0) }}%.</li>
{% endmacro %}
{% macro site_row(name, site) %}
<tr><th>{{ name }}</th>
{% for metric in headings %}
<td>{{ site[metric]|percent }}<small class="quiet">{{ site.ci.get(metric)|interval }}</small>
{%- set bound = site.bound(metric) %}
{%- if bound %}<small>{{ bound[0] }} {{ bound[1]|percent }}</small>{% endif %}</td>
{% endfor %}
{% if auc_by_site %}
<td>{{ site.auc|score }}<small class="quiet">{{ site.ci.get("auc")|score_interval }}</small></td>
{% endif %}
<td class="text">{{ site.worst_group|plain }}
{% if site.worst_group in site.groups and site.groups[site.worst_group].small %}
<small class="quiet">too small to judge</small>
{% endif %}
</td><td>{{ site.training_examples or "" }}</td></tr>
{% endmacro %}
{% macro group_table() %}
<div class="wide"><table class="heat">
<thead><tr><th>Group</th>{% for site in map_sites %}<th>{{ site }}</th>{% endfor %}
{% if overall %}<th>All sites</th>{% endif %}</tr></thead>
{% for group in map_groups %}
<tr><th>{{ group }}</th>
{% for site in map_sites %}{{ caller(run.sites[site].groups.get(group)) }}{% endfor %}
{% if overall %}{{ caller(overall.groups.get(group)) }}{% endif %}
</tr>
{% endfor %}
</table></div>
{% endmacro %}

<p class="quiet">{{ run.sites|length|counted("site") }} · {{ group_count|counted("group") }} ·
model {{ run.model }} ·
{% if not run.evaluation %}
{{ run.rounds_completed }} of {{ run.rounds_planned|counted("round") }} ·{% endif %}
 seed {{ run.seed }} · {{ how_tested }}</p>
{% if run.status == "failed" %}
<div class="alert"><p><b>This run failed.</b>
{{ "It has no test results." if untested|length == run.sites|length }}
model.safetensors holds the last good model.</p><pre>{{ run.error }}</pre></div>
{% elif uncounted %}
<div class="alert"><p><b>No test results from {{ uncounted|listed }}.</b>
The figures below say nothing about how the model does there.</p></div>
{% endif %}
{% if run.only_in_overall %}
<div class="alert"><p><b>Test results were withheld by {{ run.only_in_overall|listed }}.</b> Their counts are
only in the figures over all sites, which can hide a group that is served badly at one of them.</p></div>
{% endif %}
{% if run.status == "completed" and run.rounds_completed < run.rounds_planned %}
<div class="alert"><p><b>This run ended after round {{ run.rounds_completed }}</b>, because a site's privacy
budget was spent. The results are those of the model so far.</p></div>
{% endif %}
{% if incomplete %}<div class="alert"><p>{{ incomplete }}</p></div>{% endif %}

{% if against %}{{ since.verdict(against, verdict) }}{% endif %}
{% for sentence in drifted %}<div class="lead open">{{ sentence }}</div>{% endfor %}
{{ show.lead() }}
{% for warning in run.warnings %}{% set words, _, lines = warning.partition("\n") %}
<div class="alert"><p>{{ words }}</p>{% if lines %}<pre>{{ lines }}</pre>{% endif %}</div>
{% endfor %}
{% if has_small_cells %}
<div class="alert"><p><b>This page has cells of under {{ min_count }} test examples</b>, which can tell of
single patients. To share the results, use report-shareable.html.</p></div>
{% endif %}

{% if against and against.overall %}
{{ since.models(against, score_name, compared_sites, compared_groups, names) }}
{% endif %}
{% if drift %}{{ since.drift(drift, names, max_rows) }}{% endif %}
{% set by_class = run.task == "label" and not results.attributes and results.naming.classes|length != 2 %}
{% if untested|length < run.sites|length and by_class %}
<h2>Who is served worst</h2>
{% if worst %}
<ol>{% for each in worst %}{{ cell_in_words(each) }}{% endfor %}</ol>
{% elif judged_cells %}
<p>The model gets every test example right in each group that is large enough to judge.</p>
{% else %}
<p>No group has {{ small_group }} test examples at any site, so none can be judged.</p>
{% endif %}
{% if worst_small %}
<p>These look poorly served, but with under {{ small_group }} test examples are too small to judge:</p>
<ul>{% for each in worst_small %}{{ cell_in_words(each) }}{% endfor %}</ul>
{% endif %}
{% endif %}
{% if uncounted|length < run.sites|length %}
{{ show.pooled() }}
{% if table_sites and (results.positive or run.task == "masks") %}
<h2>Each site</h2>
{% if table_sites|length < telling %}
<p>Of {{ run.sites|length|counted("site") }}, the {{ table_sites|length }} with the surest signs of a poorly
served group.{{ "" if more_sites else " summary.json has all." }}</p>
{% endif %}
{{ show.table(results.sites, table_sites) }}
{% if more_sites %}
<details><summary>The other {{ more_sites|length|counted("site") }}</summary>
{{ show.table(results.sites, more_sites) }}</details>
{% endif %}
{% endif %}
<h2>Each group at each site</h2>
<p>{{ {"findings": "The share of a finding's cases that the model finds", "masks": "A group's mean Dice"}.get(
run.task, "The share of a group's test examples that the model gets right (its TPR)") }}, with the 95%
interval and the count. Darker is worse.
{% if small_cells %}
Hatched cells have under {{ small_group }} test examples and are too small to judge.
{% endif %}
</p>
{% if map_sites|length < telling or map_groups|length < group_count %}
<p class="quiet">Shown, worst served first: {{ map_sites|length }} of {{ run.sites|length|counted("site") }}
and {{ map_groups|length }} of {{ group_count|counted("group") }}. groups.csv has all.</p>
{% endif %}
{% call(cell) group_table() %}
{% if cell and cell.n is none %}
<td class="undefined">withheld<small>too few to report</small></td>
{% elif not cell or cell.tpr is none %}
<td class="undefined">undefined<small>0 tested</small></td>
{% else %}
<td{% if cell.small %} class="small" title="Too small to judge"{% endif %} style="{{ cell.tpr|heat }}">
<b>{{ cell.tpr|percent }}%</b><small>{{ cell.ci|interval(0) }}</small>
<small>{{ cell.n|counted("image") if run.task == "masks" else cell.correct ~ " of " ~ cell.n }}</small></td>
{% endif %}
{% endcall %}
{% if has_auc %}
<details><summary>AUC and false-positive rate of each group</summary>
<p>AUC: how well the model's scores tell the group's class from the others; 0.5 is chance and 1 is perfect.
FPR: the share of the other classes' examples that are taken for it. Both compare examples with the same
attributes, and are undefined unless there are examples on each side.</p>
{% call(cell) group_table() %}
<td class="{{ 'undefined' if not cell or not cell.n else 'small' if cell.small }}">
AUC {{ "%.2f"|format(cell.auc) if cell and cell.auc is not none else "undefined" }}
<small>FPR {{ cell.fpr|percent ~ "%" if cell and cell.fpr is not none else "undefined" }}</small></td>
{% endcall %}
</details>
{% endif %}

<h2>Each site's spread over its groups</h2>
<p>Test results in %, with 95% intervals. {{ scores_in_words }}
{% if table_sites|length < telling %}
Shown: the {{ table_sites|length }} worst served of {{ run.sites|length|counted("site") }}.
summary.json has all.
{% endif %}
</p>
<div class="wide"><table>
<thead><tr><th>Site</th>{% for heading in headings.values() %}<th>{{ heading }}</th>{% endfor %}
{% if auc_by_site %}<th>AUC</th>{% endif %}
<th class="text">Worst group</th><th>Training examples</th></tr></thead>
{% for name in table_sites %}{{ site_row(name, run.sites[name]) }}{% endfor %}
{% if overall %}{{ site_row("All sites", overall) }}{% endif %}
</table></div>
<h2>How to read this</h2>
<dl class="quiet">{{ show.glossary() }}{{ parts.glossary(run.task) }}
<dt>95% interval</dt><dd>How far the true figure may lie from this one, given the number of test examples.
Those over groups allow for any group being the worst or best, so they are wider than one cell's.
None covers another seed or other kinds of data.</dd></dl>
{% endif %}

{% set tested_alike = run.shared_test_set and untested|length < run.sites|length %}
{% if tested_alike or run.notes %}
<h2>About the data</h2>
<div class="notice">
{% if tested_alike %}
<p>All sites were tested on the same examples, each through its own sensor. Their results are not
independent, so nothing here pools them.</p>
{% endif %}
{% for note in run.notes[:max_notes] %}<p>{{ note }}</p>{% endfor %}
{% if run.notes[max_notes:] %}
<details><summary>{{ run.notes[max_notes:]|length|counted("more note") }}</summary>
{% for note in run.notes[max_notes:] %}<p>{{ note }}</p>{% endfor %}</details>
{% endif %}
</div>
{% endif %}

{% if validation %}
<h2>Round by round</h2>
<p>{{ "The sites' pooled results on their" if run.secure_aggregation else "Each site's results on its" }}
validation examples, not on the test examples.
Round 0 is the starting model. {{ scores_in_words }}
{%- if run.task == "findings" %} The loss is that of the examples with a finding, so it can rise while the
model improves.{% endif %}</p>
{{ parts.figure(validation) }}
{% endif %}

{% if traces or outcome_values or outcome_tables %}
<h2>What {{ run.strategy }} did</h2>
<div class="charts">
{% for each in traces %}
<div{% if each.charts|length > 1 %} class="whole"{% endif %}><h3>{{ each.title }}</h3>
{% if each.title == "Group weight" and floor_applies %}
<p>How much an example of each group counts in a site's training.
At 1, it counts as it would without weights.</p>
{% endif %}
{{ parts.figure(each) }}</div>
{% endfor %}
</div>
{% if outcome_values or outcome_tables %}<h3>At the end</h3>{% endif %}
{% if outcome_values %}
<dl>{% for name, value in outcome_values.items() %}<dt>{{ name }}</dt><dd>{{ value }}</dd>{% endfor %}</dl>
{% endif %}
<div class="beside">
{% for table in outcome_tables %}
<div class="wide"><table>
<thead><tr><th>{{ table.heading }}</th>
{% for name in table.columns %}<th>{{ name }}</th>{% endfor %}</tr></thead>
{% for key in table.rows[:max_rows] %}
<tr><th>{{ key }}</th>
{% for column in table.columns.values() %}<td>{{ column[key]|plain if key in column }}</td>{% endfor %}</tr>
{% endfor %}
</table>
{% if table.rows|length > max_rows %}
<p class="quiet">{{ max_rows }} of {{ table.rows|length|counted("row") }}. summary.json has all.</p>
{% endif %}
</div>
{% endfor %}
</div>
{% endif %}

<h2>Events</h2>
{% if absences %}
<ul>{% for sentence in absences[:max_events] %}<li>{{ sentence }}</li>{% endfor %}
{% if absences|length > max_events %}
<li>{{ (absences|length - max_events)|counted("more site") }} missed an exchange.</li>
{% endif %}
</ul>
{% elif run.status == "completed" %}
<p>Every site gave a sound reply whenever it was asked.</p>
{% elif not events %}
<p>None was recorded before the run failed.</p>
{% endif %}
{% if floor_applies and not run.secure_aggregation
  and not run.events|selectattr("kind", "eq", "floor")|list %}
<p>There was no best-group floor event: no site had to ease its group weights to protect its best group.</p>
{% endif %}
{% for title, kind in events.items() %}
<h3>{{ title }} ({{ kind|length }})</h3>
<ul>
{% for event in kind[:max_events] %}
<li>{{ "Final test" if event.round > run.rounds_planned else "Round " ~ event.round }},
{{ event.site or "server" }}: {{ event.text|truncate(500) }}</li>
{% endfor %}
{% if kind|length > max_events %}<li>{{ kind|length - max_events }} more are in summary.json.</li>{% endif %}
</ul>
{% endfor %}

{% if sensors %}
<h2>What the sensors do</h2>
<p>The same training examples, as each simulated sensor shows them to the model.</p>
<div class="beside">
{% for each in sensors %}
<figure class="sensor"><img alt="Examples, {{ each.sensor }}" src="data:image/png;base64,{{ each.png }}">
<figcaption>{{ each.sensor }}<small>{{ each.sites|listed or "no site; for reference" }}</small></figcaption>
</figure>
{% endfor %}
</div>
{% endif %}

<h2>Privacy</h2>
<ul>
{% for sentence in privacy %}<li>{{ sentence }}</li>{% endfor %}
{% if sensors %}<li>This page shows a few training images. Share it only with those who may see them.</li>
{% endif %}
</ul>
{% if private_sites %}
<div class="wide"><table>
<thead><tr><th>Site</th><th>ε</th><th>δ</th><th>ε of training alone</th><th>Steps</th>
<th>Noise multiplier</th><th>ε of all its private runs</th><th>Its budget</th></tr></thead>
{% for name in private_sites[:max_rows] %}{% set spent = run.privacy[name] %}
<tr><th>{{ name }}</th><td>{{ spent.epsilon|plain }}</td><td>{{ spent.delta|plain }}</td>
<td>{{ spent.training.epsilon|plain }}</td><td>{{ spent.training.steps }}</td>
<td>{{ spent.training.noise_multiplier|plain }}</td>
<td>{{ spent.all_runs.epsilon|plain }}
<small class="quiet">{{ spent.all_runs.runs|counted("run") }}</small></td>
<td>{{ spent.all_runs.budget|plain if spent.all_runs.budget else "none" }}</td></tr>
{% endfor %}
</table></div>
{% if private_sites|length > max_rows %}<p class="quiet">summary.json has every site.</p>{% endif %}
{% endif %}

{{ since.provenance(provenance, max_rows) }}

<h2>Cost</h2>
<dl>
<dt>Time</dt><dd>{{ "%.1f"|format(run.cost.seconds) }} s</dd>
<dt>To the sites</dt><dd>{{ run.cost.bytes_down|size }}</dd>
<dt>From the sites</dt><dd>{{ run.cost.bytes_up|size }}</dd>
<dt>Sealing</dt><dd>{{ run.cost.sealing_bytes|share(run.cost.bytes_down + run.cost.bytes_up) }} of the bytes,
and on the server {{ run.cost.sealing_seconds|share(run.cost.seconds) }} of the time</dd>
</dl>

<h2>Settings</h2>
<details><summary>config.yaml, with every default filled in</summary>
<pre>{{ settings[:max_settings_lines]|join("\n") }}</pre>
{% if settings|length > max_settings_lines %}<p class="quiet">config.yaml has the rest.</p>{% endif %}
</details>
{% endblock %}
"""
