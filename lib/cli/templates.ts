/** What differs between the kinds of project that `podferry init` writes. */
export interface ProjectTemplate {
  /** The example that becomes `src/index.ts`. Its tests are in `examples/templates/NAME`. */
  source: string;
  /** Besides podferry and zod. Each takes the version that podferry itself uses. */
  dependencies: string[];
  devDependencies: string[];
  /** The lines under `provider.options`. */
  options: string[];
  /** What the README says first. */
  about: string[];
}

export const TEMPLATES: Record<string, ProjectTemplate> = {
  batch: {
    source: 'examples/process/index.ts',
    dependencies: [],
    devDependencies: [],
    options: ['directory: .pods'],
    about: [
      'A podferry provider for a batch system: replace `submit`, `list`, `find` and `cancel` in `src/index.ts`.',
      "Until then it runs each container's command on this host, as you, with no isolation,",
      'so whoever can create a pod in the cluster that it joins can run commands as you.',
    ],
  },
  rest: {
    source: 'examples/rest/index.ts',
    dependencies: ['axios', 'p-retry'],
    devDependencies: ['nock'],
    options: ['url: https://jobs.invalid # your job service', 'token: none # or set PODFERRY_PROVIDER_OPTIONS_TOKEN'],
    about: [
      'A podferry provider for a REST job service: change the routes and shapes in `src/index.ts` to those of yours.',
      'The tests run against the stand-in of `test/job-service.js`. Before you start a node, set `url` and `token`.',
    ],
  },
};
