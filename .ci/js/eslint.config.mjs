import js from "@eslint/js";

const globals = { document: "readonly", prompt: "readonly" };

export default [js.configs.recommended, { languageOptions: { sourceType: "script", globals } }];
