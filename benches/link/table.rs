//! Medians by contestant and input, as Markdown.

pub struct Table {
    title: String,
    samples: Vec<Sample>,
}

struct Sample {
    measure: String,
    contestant: String,
    input: String,
    value: f64,
}

impl Table {
    pub fn new(title: &str) -> Self {
        Self { title: title.into(), samples: Vec::new() }
    }

    pub fn add(&mut self, measure: &str, contestant: &str, input: &str, value: f64) {
        self.samples.push(Sample {
            measure: measure.into(),
            contestant: contestant.into(),
            input: input.into(),
            value,
        });
    }

    pub fn contestants(&self) -> Vec<&str> {
        self.distinct(|sample| &sample.contestant)
    }

    /// The geometric mean over the inputs.
    pub fn mean(&self, measure: &str, contestant: &str) -> f64 {
        let medians = self.medians(measure, contestant);
        (medians.iter().map(|median| median.ln()).sum::<f64>() / medians.len() as f64).exp()
    }

    /// Each comparison divides the first contestant's mean by the second's.
    pub fn print(&self, comparisons: &[(&str, &str)]) {
        let (inputs, contestants) = (self.distinct(|sample| &sample.input), self.contestants());
        for measure in self.distinct(|sample| &sample.measure) {
            println!("\n| {}: {measure} | {} | mean | against |", self.title, inputs.join(" | "));
            println!("|---|{}---|", "--:|".repeat(inputs.len() + 1));
            for &contestant in &contestants {
                let medians = self.medians(measure, contestant);
                if medians.is_empty() {
                    continue;
                }
                let mean = self.mean(measure, contestant);
                let figures: Vec<_> = medians.into_iter().chain([mean]).map(rounded).collect();
                let ratios: Vec<_> = (comparisons.iter().filter(|(ours, theirs)| {
                    *ours == contestant && ours != theirs && contestants.contains(theirs)
                }))
                .map(|(_, theirs)| format!("{:.3}x {theirs}", mean / self.mean(measure, theirs)))
                .collect();
                println!("| {contestant} | {} | {} |", figures.join(" | "), ratios.join(", "));
            }
        }
    }

    /// For each input.
    pub fn medians(&self, measure: &str, contestant: &str) -> Vec<f64> {
        let median = |input: &str| {
            let matching = self.samples.iter().filter(|sample| {
                (&*sample.measure, &*sample.contestant, &*sample.input) == (measure, contestant, input)
            });
            let values: Vec<f64> = matching.map(|sample| sample.value).collect();
            (!values.is_empty()).then(|| median(values))
        };
        self.distinct(|sample| &sample.input).into_iter().filter_map(median).collect()
    }

    fn distinct(&self, field: impl Fn(&Sample) -> &String) -> Vec<&str> {
        let mut seen = Vec::new();
        for value in self.samples.iter().map(|sample| field(sample).as_str()) {
            if !seen.contains(&value) {
                seen.push(value);
            }
        }
        seen
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn rounded(value: f64) -> String {
    let decimals = match value {
        100.0.. => 0,
        10.0.. => 1,
        1.01.. => 2,
        _ => 4,
    };
    format!("{value:.decimals$}")
}
