// Shell text for `site.inject`, which makes the sandbox's Slurm behave as some centres' do.

/** A filter that wants a node count, refuses sizes, and talks on standard output. */
export const WHOLE_NODES = `
echo '-------- Welcome --------'
case "$*" in
  *--mem*) echo '--> Submission error: --mem is not supported here'; exit 1;;
  *--gres*) echo '--> Submission error: --gres is not supported here'; exit 1;;
  *--nodes=*) ;;
  *) echo '--> Submission error: give a node count'; exit 1;;
esac`;

/** Several clusters, of which none is the default. The real option would need an accounting database. */
export const NEEDS_CLUSTER = `
case "$1" in
  --version) ;;
  --clusters=wice) shift; case $0 in *squeue|*sinfo) echo 'CLUSTER: wice';; esac;;
  *) echo 'error: please name a cluster with --clusters' >&2; exit 1;;
esac`;
