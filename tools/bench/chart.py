"""The benchmark's results as an SVG of small bar charts."""

from statistics import median

NAMES = ("agentloop", "agno", "langchain", "openai_agents", "pydantic_ai", "smolagents")


def chart(results: dict[str, dict[str, list[dict[str, float]]]]) -> str:
    parts = []
    for number, workload in enumerate(results["agentloop"]):
        left, top = 16 + number % 3 * 300, 58 + number // 3 * 150
        samples = {
            name: [s["cpu"] for s in results[name][workload] if "cpu" in s] for name in NAMES
        }
        cpu = {name: median(values) * 1000 for name, values in samples.items() if values}
        parts.append(f'<text x="{left}" y="{top}" font-weight="700">{workload}</text>')
        for row, (name, ms) in enumerate(sorted(cpu.items(), key=lambda pair: pair[1]), 1):
            y, width = top + row * 19, max(140 * ms / max(cpu.values()), 1.5)
            colour = "#7457e8" if name == "agentloop" else "#b9bccb"
            parts += [
                f'<text x="{left}" y="{y}">{name.replace("_", "-")}</text>',
                f'<rect x="{left + 92}" y="{y - 11}" width="{width:.1f}" height="13" fill="{colour}"/>',
                f'<text x="{left + 97 + width:.0f}" y="{y}">{ms:,.0f}</text>',
            ]
    return "\n".join(
        [
            '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 920 345" fill="#1b1d29"',
            ' font-family="system-ui, sans-serif" font-size="12">',
            '<rect width="920" height="345" rx="10" fill="#fff"/>',
            '<text x="16" y="27" font-size="15">Client CPU in milliseconds (less is better)</text>',
            *parts,
            "</svg>\n",
        ]
    )
