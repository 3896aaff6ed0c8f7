---
- name: Check that a package is named
  ansible.builtin.assert:
    that: bootseal_agent_package is search('[.](deb|rpm)$')
    fail_msg: Set bootseal_agent_package to the path of bootseal-agent's deb or rpm.

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ bootseal_agent_package }}"
    dest: /root/bootseal-agent.package
    mode: "0600"

# The package depends on nothing, so this needs no repository and no network.
- name: Install it
  ansible.builtin.command:
    cmd: >-
      {{ 'dpkg --install' if bootseal_agent_package.endswith('.deb') else 'rpm --upgrade --replacepkgs' }}
      /root/bootseal-agent.package
  changed_when: true

- name: Remove the copy
  ansible.builtin.file:
    path: /root/bootseal-agent.package
    state: absent

- name: Write the image's settings
  ansible.builtin.copy:
    content: |
      {% for key, value in bootseal_agent_settings.items() %}
      {{ key | to_json }} = {{ value | string | to_json(ensure_ascii=false) }}
      {% endfor %}
    dest: /etc/bootseal/image.toml
    mode: "0600"
  when: bootseal_agent_settings | length > 0
  no_log: true
