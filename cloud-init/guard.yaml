#cloud-config
# Dropped once the payload is there. Otherwise: report an error, keep SSH, run nothing else.
# consume_data stays once the payload was taken, which agent 0.1.0 shows by its residue there.
bootcmd:
  - |
    s=/var/lib/cloud/instance/bootseal
    mkdir -p -m 700 $s
    [ -e $s/accounts ] || cut -d: -f1 /etc/passwd >$s/accounts
    [ -e $s/residue ] || ls $s/../sem/bootseal.* >/dev/null 2>&1 || rm -f $s/../sem/consume_data
    cause=other
    why=$(cat /run/bootseal/cause 2>/dev/null) || { cause=no-agent why="bootseal-agent is not installed, or did not run"; }
    echo "@REPORT@ state=failed secrets=pending cause=$cause" >/dev/console
    echo "bootseal: bootstrap failed: $why" | tee /dev/console /dev/stderr | systemd-cat -t bootseal-agent -p err
    exit 1
cloud_init_modules: [seed_random, bootcmd, growpart, resizefs, set_hostname, ca-certs, users-groups, ssh]
cloud_config_modules: [set-passwords]
cloud_final_modules: [keys-to-console, final-message]
