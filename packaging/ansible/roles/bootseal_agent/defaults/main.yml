---
# The deb or rpm from `packaging/build`, on the machine that runs Ansible.
bootseal_agent_package: ""
# Keys and values for /etc/bootseal/image.toml, such as {proxy: "http://proxy:3128"}.
bootseal_agent_settings: {}
