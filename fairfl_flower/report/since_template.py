"""The words and markup of a run's past: the earlier model, drift, and provenance."""

SINCE = r"""
{% macro verdict(against, sentences) %}
{% set kind = {"replace": "", "undecided": "open", "unknown": "open"}.get(against.verdict, "finding") %}
<div class="lead {{ kind }}">
<b>{{ against.headline }}</b>{% for each in sentences %}<div>{{ each }}</div>{% endfor %}</div>
{% endmacro %}

{% macro change(cell) %}
{% if cell %}
<td><span class="{{ cell.way }}">{{ cell.change|signed }}</span>
<small class="quiet">{{ cell.ci[0]|signed }} to {{ cell.ci[1]|signed }}</small>
<small>{{ cell.old|percent(0) }} → {{ cell.new|percent(0) }}% of {{ cell.n }}</small></td>
{% else %}<td class="quiet">not shown</td>{% endif %}
{% endmacro %}

{% macro models(against, score, sites, groups, names) %}
{% set columns = [against] * (against.sites|length > 1) + sites.values()|list %}
<h2>The earlier model against this one</h2>
<p>Both were tested on the same patients, whom neither has trained on, each with its own threshold. A cell has
the change in points, its 95% interval, and the score before and after. Among many cells some are coloured by
chance, which the verdict above allows for.</p>
<div class="wide"><table>
<thead><tr><th>Group</th>{% if against.sites|length > 1 %}<th>All sites</th>{% endif %}
{% for site in sites %}<th>{{ site }}</th>{% endfor %}</tr></thead>
<tr class="total"><th>{{ score }}</th>{% for each in columns %}{{ change(each.overall) }}{% endfor %}</tr>
{% for group in groups %}
<tr><th>{{ names.get(group, group) }}</th>
{% for each in columns %}{{ change(each.groups.get(group)) }}{% endfor %}</tr>
{% endfor %}
{% if columns|selectattr("auc")|list %}
<tr><th>AUC</th>{% for each in columns %}
<td>{% if each.auc %}{{ each.auc.old|score }} → {{ each.auc.new|score }}{% endif %}</td>{% endfor %}</tr>
{% endif %}
</table></div>
{% if sites|length < against.sites|length or groups|length < against.groups|length %}
<p class="quiet">Shown, those who lose most first:
{{ sites|length }} of {{ against.sites|length|counted("site") }}
and {{ groups|length }} of {{ against.groups|length|counted("group") }}. summary.json has all.</p>
{% endif %}
{% endmacro %}

{% macro drift(by_site, names, most) %}
<h2>Drift since training</h2>
<p>Each site's inputs against those that the model trained on, and its results against the run's own test. A
move in an input is in standard deviations, and coloured where it is clearly more than 0.2. A change in a
result has its 95% interval, so among many some are coloured by chance. A category's share leaves out any site
that withheld its counts, and reads 0% where the rows are too few to tell.</p>
{% for site, found in (by_site.items()|list)[:most] %}
<h3>{{ site }}, against {{ found.against }} then</h3>
<div class="beside">
{% if found.inputs %}
<div class="wide"><table>
<thead><tr><th>Input</th><th>Then</th><th>Now</th><th>Move</th></tr></thead>
{% for each in found.inputs %}
<tr><th>{{ each.title }}</th><td>{{ each.shown(each.then) }}</td><td>{{ each.shown(each.now) }}</td>
<td{% if each.clear %} class="worse"{% endif %}>{{ "%+.2f"|format(each.size) }}</td></tr>
{% endfor %}
</table></div>
{% else %}<p>It told too little of its inputs to compare them.</p>{% endif %}
{% if found.results %}
<div class="wide"><table>
<thead><tr><th>Result, %</th><th>Then</th><th>Now</th><th>Change</th></tr></thead>
{% for each in found.results[:30] %}
<tr><th>{{ each.title(names) }}</th><td>{{ each.then|percent }}</td><td>{{ each.now|percent }}</td>
<td><span class="{{ each.way }}">{{ each.change|signed }}</span>
<small class="quiet">{{ each.ci[0]|signed }} to {{ each.ci[1]|signed }}</small></td></tr>
{% endfor %}
</table></div>
{% else %}<p>There are no results both then and now.</p>{% endif %}
</div>
{% endfor %}
{% if by_site|length > most %}<p class="quiet">summary.json has every site.</p>{% endif %}
{% endmacro %}

{% macro provenance(found, most) %}
<h2>Provenance</h2>
{% if found %}
<dl>{% for title, text in found.facts + found.digests[:most] %}
<dt>{{ title }}</dt><dd>{{ text }}</dd>{% endfor %}</dl>
{% if found.digests|length > most %}<p class="quiet">provenance.json has every site.</p>{% endif %}
{% else %}<p>This run kept no record of its date, its software or its data.</p>{% endif %}
{% endmacro %}
"""
