//! What the split must know of a systemd unit's text.

/// Stands for a service's body until the fill. systemd queues no job for a unit without a command.
const STAND_IN: &str = "[Service]\nType=oneshot\nExecStart=/bin/false\n";
const INSTALL: [&str; 6] =
    ["Alias", "Also", "DefaultInstance", "RequiredBy", "UpheldBy", "WantedBy"];

/// Section, key and value of each setting.
pub struct Settings(Vec<[String; 3]>);

impl Settings {
    pub fn read(text: &[u8]) -> Self {
        let (mut all, mut section, mut joined) = (Vec::new(), String::new(), String::new());
        let text = crate::text::decode(text);
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
        for line in lines.chain([""]) {
            if let Some(start) = line.strip_suffix('\\') {
                joined.extend([start, " "]);
                continue;
            }
            let line = std::mem::take(&mut joined) + line;
            if let Some(name) = line.strip_prefix('[') {
                section = name.trim_end_matches(']').into();
            } else if let Some((key, value)) = line.split_once('=')
                && matches!(&*section, "Unit" | "Mount" | "Install")
            {
                all.push([&*section, key.trim(), value.trim()].map(Into::into));
            }
        }
        Self(all)
    }

    pub fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |[_, name, _]| name == key).map(|[.., value]| &**value)
    }

    /// Whether it can start before `basic.target`, and so before the fill.
    pub fn is_early(&self) -> bool {
        let is_false = |value: &str| ["0", "no", "n", "false", "f", "off"].contains(&value);
        self.values("DefaultDependencies").last().is_some_and(|it| is_false(&it.to_lowercase()))
    }

    /// What Ignition writes in a sealed unit's place. systemd enables units before the fill.
    pub fn stand_in(&self, is_body: bool) -> String {
        let mut text = format!("# Sealed by bootseal.\n{}", if is_body { STAND_IN } else { "" });
        for [section, key, value] in &self.0 {
            if section == "Install" && INSTALL.contains(&&**key) {
                text += &format!("[Install]\n{key}={value}\n");
            }
        }
        text
    }
}

/// A unit's body or drop-in.
#[derive(Clone, Copy)]
pub struct UnitFile<'a> {
    pub name: &'a str,
    pub is_body: bool,
}

impl<'a> UnitFile<'a> {
    pub const FOLDER: &'static str = "/etc/systemd/system/";

    pub fn at(path: &'a str) -> Option<Self> {
        // Fedora CoreOS lets Ignition write to the second.
        let folders = [Self::FOLDER, "/usr/local/lib/systemd/system/"];
        let rest = folders.iter().find_map(|folder| path.strip_prefix(folder))?;
        let (name, is_body) = match rest.split_once('/') {
            Some((folder, file)) if file.ends_with(".conf") => (folder.strip_suffix(".d")?, false),
            _ => (rest, true),
        };
        let kinds = "service socket target timer path mount automount swap slice scope device";
        let is_unit = kinds.split(' ').any(|kind| name.rsplit('.').next() == Some(kind));
        (is_unit && is_name(name)).then_some(Self { name, is_body })
    }

    pub fn is_service(self) -> bool {
        self.name.ends_with(".service")
    }
}

pub fn is_name(name: &str) -> bool {
    (1..=255).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || br":_.\@-".contains(&b))
}

/// What a service shares with its template.
pub fn stem(service: &str) -> &str {
    service.trim_end_matches(".service").split('@').next().unwrap_or_default()
}
