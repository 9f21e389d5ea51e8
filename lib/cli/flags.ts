/** A flag or a variable that replaces one key of the configuration file. */
export interface Assignment {
  /** In dotted form, such as `node.name`. */
  key: string;
  text: string;
  /** What to call it in an error. */
  source: string;
}

/** What the commands that read the configuration get from the command line. */
export interface ConfigFlags {
  config?: string;
  interlinkConfig?: string;
  assignments: Assignment[];
}

export interface DoctorFlags extends ConfigFlags {
  apiServer?: string;
  wait?: number;
}

export interface StatusFlags extends ConfigFlags {
  output: 'table' | 'json';
}

export interface SandboxFlags {
  provider: 'slurm' | 'process' | 'memory';
  dir?: string;
  as?: string;
  network?: boolean;
}
