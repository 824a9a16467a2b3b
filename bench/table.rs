//! The table of results, in Markdown.

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Mib,
    Kilobytes,
    Count,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value < 1.0 => format!("{:.0} ms", value * 1000.0),
            Self::Seconds => format!("{value:.1} s"),
            Self::Mib => format!("{value:.1} MiB"),
            Self::Kilobytes => format!("{value:.0} kB"),
            Self::Count => format!("{}", (value * 100.0).round() / 100.0),
        }
    }
}

pub struct Row {
    work: String,
    unit: Unit,
    measured: f64,
    baseline: String,
    target: String,
    limit: Option<f64>,
}

impl Row {
    /// A row has no target until `at_most` or `within` gives it one.
    pub fn new(work: impl Into<String>, unit: Unit, samples: &[f64]) -> Self {
        let (baseline, target) = (String::new(), String::new());
        Self { work: work.into(), unit, measured: median(samples), baseline, target, limit: None }
    }

    pub fn at_most(self, limit: f64) -> Self {
        Self { target: self.unit.show(limit), limit: Some(limit), ..self }
    }

    pub fn against(self, name: &str, baseline: f64) -> Self {
        Self { baseline: format!("{:.2} × {name} ({})", self.measured / baseline, self.unit.show(baseline)), ..self }
    }

    pub fn within(self, factor: f64, name: &str, baseline: f64) -> Self {
        Self { target: format!("{factor} ×"), limit: Some(factor * baseline), ..self.against(name, baseline) }
    }
}

pub fn print(rows: &[Row]) {
    println!("| Work | Plimsoll | Against | Target | Met |\n|---|---|---|---|---|");
    for Row { work, unit, measured, baseline, target, limit } in rows {
        let met = limit.map_or("", |limit| if *measured <= limit { "yes" } else { "**no**" });
        println!("| {work} | {} | {baseline} | {target} | {met} |", unit.show(*measured));
    }
}

pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}
