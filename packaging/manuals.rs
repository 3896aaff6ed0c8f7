//! Writes man pages, completions and the default config into a folder, from the definitions
//! that the programs themselves parse with.

use std::path::PathBuf;
use std::{fs, io};

use bootseal::cli::{agent, operator};
use bootseal::settings::{Key, Side};
use clap_complete::Shell;

fn main() -> io::Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).expect("usage: manuals FOLDER"));
    for mut command in [agent::command(), operator::command()] {
        let name = command.get_name().to_owned();
        let (man, completions) =
            (folder.join(&name).join("man"), folder.join(&name).join("completions"));
        fs::create_dir_all(&man)?;
        fs::create_dir_all(&completions)?;
        clap_mangen::generate_to(command.clone(), man)?;
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            clap_complete::generate_to(shell, &mut command, &name, &completions)?;
        }
    }

    let mut config = String::from(
        "# Settings of bootseal-agent. A flag, a BOOTSEAL_* variable and the ticket each rank higher.\n\
         # Every *.toml file in this folder is read, and a later name wins.\n",
    );
    for key in Key::all(Side::Node) {
        config += &format!("\n# {}\n#{} = \"{}\"\n", key.help, key.name(), key.value_name);
    }
    fs::write(folder.join("bootseal-agent/agent.toml"), config)
}
