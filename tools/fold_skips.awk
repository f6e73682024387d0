# Copies GoogleTest's output, but lists its skips at the end, one line for each reason.
/: Skipped$/ {
  getline reason
  if (!(reason in count)) reasons[++distinct] = reason
  count[reason]++
  next
}
NF { print; fflush() }
END {
  for (i = 1; i <= distinct; i++) print count[reasons[i]] " skipped: " reasons[i]
}
