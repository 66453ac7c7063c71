import js from "@eslint/js";

const inBrowser = { document: "readonly", prompt: "readonly" };
const inNode = { Buffer: "readonly", process: "readonly", __filename: "readonly" };

export default [
  js.configs.recommended,
  { files: ["src/**/*.js"], languageOptions: { sourceType: "script", globals: inBrowser } },
  { files: ["benches/*.js", "tests/**/*.js"], languageOptions: { sourceType: "commonjs", globals: inNode } },
];
