import "./review/main.js";
