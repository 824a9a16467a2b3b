{{ include "plimsoll.account" . }}
---
{{ include "plimsoll.deployment" (dict "root" . "name" "plimsoll-agent" "args" (list "agent")) }}
